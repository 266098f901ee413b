"""Decides how fast a kernel is, and how sure that is."""
