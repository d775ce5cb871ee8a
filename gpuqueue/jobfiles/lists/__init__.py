"""Lists: shell text, read into a job for each line or pass of a loop. One command is the shortest list."""
