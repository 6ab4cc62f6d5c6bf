"""Driving a campaign that has a workload: check it, take it over, run its stages and test the winner."""
