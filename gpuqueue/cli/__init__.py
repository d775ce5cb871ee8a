"""The commands, a file to a group of verbs."""
