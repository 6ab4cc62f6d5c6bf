"""`kind: research`: a language model states a hypothesis and edits the code, and a judge scores it."""
