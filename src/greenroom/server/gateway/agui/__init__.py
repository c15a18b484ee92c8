"""AG-UI, as a server."""
