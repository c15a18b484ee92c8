"""The MCP client. Only `link` and the modules that it imports load the SDK."""
