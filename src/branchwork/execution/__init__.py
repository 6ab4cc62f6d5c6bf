"""Running one stage of an experiment: the executors, and the runner and workspace that they share."""
