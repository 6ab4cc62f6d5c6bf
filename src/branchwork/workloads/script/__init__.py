"""`kind: script`: a script as it is, with params on its command line and metrics read from what it prints."""
