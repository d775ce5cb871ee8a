"""Start, watch, stop and re-adopt an attempt."""
