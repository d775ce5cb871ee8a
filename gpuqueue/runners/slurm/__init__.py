"""Attempts on a Slurm cluster."""
