"""Ids: those that follow from content, and random ones."""

import hashlib
import json
import secrets

_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def digest(*parts: object) -> str:
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(6)}"
