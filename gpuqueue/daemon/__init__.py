"""The loop that joins scheduling, GPUs, store and runners."""
