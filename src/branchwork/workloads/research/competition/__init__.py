"""`competition:` in a research campaign: from a downloaded folder of tables to a checked submission."""
