"""The loop, its events, and what is built on them."""
