"""Tests of gpuqueue.gpus, through the real bindings and the stand-in libraries."""
