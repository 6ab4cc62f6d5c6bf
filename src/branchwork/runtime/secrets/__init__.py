"""Keys, tokens and passwords: recognising them, and keeping them out of what is stored or shown."""
