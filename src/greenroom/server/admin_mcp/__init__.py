"""The admin MCP server: what an assistant needs to design, test and ship an agent."""
