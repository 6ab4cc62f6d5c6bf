"""Training a policy by PPO, and scoring it."""
