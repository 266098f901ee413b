"""Build, verify, time and profile a kernel in a sandboxed process."""
