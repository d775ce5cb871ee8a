"""Kubernetes manifests with HAMi's resources, read as jobs."""
