"""Readings from NVIDIA, AMD or simulated GPUs, and the variables that show a job its GPUs."""
