"""The record of what each agent was told, proposed and reported."""
