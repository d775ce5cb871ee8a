"""Keeping the queue's jobs and Slurm's in step. Slurm does the scheduling."""
