"""The campaign file and the settings."""
