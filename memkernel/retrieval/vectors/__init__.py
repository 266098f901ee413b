"""Embeds descriptions, and finds the nearest ones."""
