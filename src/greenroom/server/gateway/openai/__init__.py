"""OpenAI's Chat Completions and Responses, as a server."""
