"""The folders that `add` makes for a batch: its record, and a snapshot of the code."""
