"""Files that people write, read into jobs."""
