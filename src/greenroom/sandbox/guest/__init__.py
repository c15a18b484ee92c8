"""What runs inside a sandbox. It imports only the quickest parts of the standard library."""
