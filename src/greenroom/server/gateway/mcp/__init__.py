"""MCP over Streamable HTTP, as a server."""
