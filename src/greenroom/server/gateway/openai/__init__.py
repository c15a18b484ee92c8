"""OpenAI's Chat Completions, as a server."""
