"""YAML job files."""
