"""Processes, threads, seeds, and starting Ray and Prefect."""
