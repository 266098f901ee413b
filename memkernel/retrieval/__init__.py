"""Embeddings, the Chroma index, the value model and ranking."""
