"""What a run has read, from which its version is made, and whether that is still as it was."""
