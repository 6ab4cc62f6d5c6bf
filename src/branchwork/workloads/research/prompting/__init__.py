"""What the model is told and asked."""
