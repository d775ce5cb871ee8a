"""Running jobs on this machine, where the queue does the scheduling."""
