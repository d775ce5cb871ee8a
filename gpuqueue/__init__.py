"""The job queue for a workstation with several GPUs. The Python API is `__all__`; the rest is private."""

__version__ = "0.1.0"

__all__ = ["__version__"]
