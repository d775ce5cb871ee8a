"""Tests of how files are read into jobs."""
