"""Hooks that let other tools use the memory."""
