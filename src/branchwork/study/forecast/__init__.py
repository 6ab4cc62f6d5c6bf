"""The `model` rule of `search.stop`: forecasts of scores from partial curves, and what follows from them."""
