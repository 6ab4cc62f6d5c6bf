"""Doing one train or evaluate step, wherever it lands: store in, process, store out. No Prefect or Ray."""
