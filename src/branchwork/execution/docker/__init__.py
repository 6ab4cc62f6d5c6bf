"""Each step in a container of its own."""
