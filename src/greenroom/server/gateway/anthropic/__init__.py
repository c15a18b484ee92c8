"""Anthropic's Messages API, as a server."""
