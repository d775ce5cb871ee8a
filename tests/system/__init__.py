"""The service under a real systemd, in a virtual machine. `make test-system` runs these."""
