"""Finds lessons in a repository's history, its ladders and its finished kernels."""
