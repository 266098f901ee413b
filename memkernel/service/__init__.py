"""The team service: HTTP, MCP, tokens and jobs, thin over `Memory`."""
