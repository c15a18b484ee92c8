"""How a test run is shown, whether it runs here or on a server."""
