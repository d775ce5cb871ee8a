"""Starting jobs on this machine, and recording their ends."""
