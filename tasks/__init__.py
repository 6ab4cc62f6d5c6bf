"""Prefect tasks, one file for each step of a campaign."""
