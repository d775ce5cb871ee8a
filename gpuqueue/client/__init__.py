"""Finding, starting and calling the daemon."""
