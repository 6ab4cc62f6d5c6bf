"""`learn_from`: reading earlier campaigns, and deciding whether a campaign can learn from them."""
