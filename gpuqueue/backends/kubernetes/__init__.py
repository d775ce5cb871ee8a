"""Runs jobs on a Kubernetes cluster, with HAMi where that is installed."""
