"""Wire formats: each turns a request into a body, and events into an answer."""
