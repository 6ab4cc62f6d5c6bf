"""`kind: skill`: one language model trains a document that another, frozen model uses."""
