"""The web console: pages over the same platform functions as the API."""
