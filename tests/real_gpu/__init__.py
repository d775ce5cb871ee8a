"""A short suite for real cards, run by `make test-gpu`."""
