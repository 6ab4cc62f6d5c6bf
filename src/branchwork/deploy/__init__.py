"""Setting up the services that a team runs Branchwork on, and checking them."""
