"""Starts confined processes for untrusted code, and talks to them."""
