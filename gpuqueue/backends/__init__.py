"""The places where jobs can run. Each folder implements `engine/backend.py`."""
