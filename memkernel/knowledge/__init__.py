"""Turns changes into motifs, and keeps the evidence for each motif."""
