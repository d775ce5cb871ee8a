"""The daemon's config, its state folder and its service, and putting its parts together."""
