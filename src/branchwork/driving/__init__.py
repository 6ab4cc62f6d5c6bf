"""A campaign in the hands of its driver: checked, taken over and written to. No Prefect or Ray."""
