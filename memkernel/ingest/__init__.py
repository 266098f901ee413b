"""Turns repositories and old logs into kernels, motifs and claimed attempts."""
