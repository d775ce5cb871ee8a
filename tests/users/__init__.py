"""The machine's queue, with real and different uids."""
