"""The MCP tools for coding agents, over HTTP or standard input and output."""
