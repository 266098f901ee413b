"""Alembic's scripts. Revisions are numbered, so that a store from a newer release is recognised."""
