"""What holds wherever a job runs. It knows the back ends only through `backend.py`."""
