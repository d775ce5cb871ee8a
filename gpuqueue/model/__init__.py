"""Jobs, requests, GPUs, sizes and times as plain typed data."""
