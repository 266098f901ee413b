"""A browser's session: its token, encrypted under that token's stored hash.

So the store alone cannot make a session, a session alone does not give its token away, and
every server of one database opens it with no state of its own.
"""

import base64
import hmac
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken
from sqlmodel import select

from memkernel.store.database import Database
from memkernel.store.tables import TokenRow

LIFE_SECONDS = 30 * 24 * 3600


def seal(database: Database, name: str, secret: str) -> str | None:
    """None if the token has been revoked."""
    if not (cipher := _cipher(database, name)):
        return None
    return f"{name.encode().hex()}.{cipher.encrypt(secret.encode()).decode().strip('=')}"


def unseal(database: Database, session: str) -> str | None:
    """Its token, unless that has been revoked or the session is too old or damaged."""
    name, _, sealed = session.partition(".")
    with suppress(ValueError, InvalidToken):
        name = bytes.fromhex(name).decode("ascii")
        if name.isprintable() and (cipher := _cipher(database, name)):
            return cipher.decrypt(sealed + "=" * (-len(sealed) % 4), LIFE_SECONDS).decode()
    return None


def _cipher(database: Database, name: str) -> Fernet | None:
    with database.read() as db:
        stored = db.value(select(TokenRow.hash).filter_by(name=name, revoked=None))
    if stored is None:
        return None
    return Fernet(base64.urlsafe_b64encode(hmac.digest(stored.encode(), b"session", "sha256")))
