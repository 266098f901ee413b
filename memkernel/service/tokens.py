"""Clients' credentials. Only a hash is stored; a token is too random to need a slow one."""

import hashlib
import secrets
from datetime import UTC, datetime

from sqlalchemy import update
from sqlmodel import col, select

from memkernel.errors import ConflictError, NotFoundError
from memkernel.records.service import Issued, Role, Token
from memkernel.store.database import Database
from memkernel.store.tables import JobRow, TokenRow

_HOLDER = select(TokenRow.name, TokenRow.role).filter_by(revoked=None)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _view(row: TokenRow, secret: str | None = None) -> Issued:
    return Issued(
        **{n: getattr(row, n) for n in ("name", "role", "created", "revoked")}, token=secret
    )


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_token(self, name: str, role: Role) -> Issued:
        """A revoked name can be given a new token, which keeps its history in one place."""
        token, secret = Token(name=name, role=role), f"mk_{secrets.token_urlsafe(32)}"
        with self._database.write() as db:
            old = db.get(TokenRow, name)
            if name == "local" or (old and not old.revoked):
                raise ConflictError(
                    f"The name {name!r} is taken. Revoke it, or use another.", "name"
                )
            row = dict(token) | {
                "hash": _hash(secret),
                "created": datetime.now(UTC),
                "revoked": None,
            }
            db.upsert(TokenRow, [row], *row)
            return _view(db.one(TokenRow, name), secret)

    def revoke_token(self, name: str) -> Issued:
        """Its unfinished jobs are cancelled too."""
        with self._database.write_aside() as db:
            if not (row := db.get(TokenRow, name)):
                raise NotFoundError(f"No token is named {name!r}. `token list` shows them.")
            db.update(TokenRow, name, revoked=row.revoked or datetime.now(UTC))
            own = update(JobRow).filter_by(reporter=name).values(status="cancelled")
            db.run(own.where(col(JobRow.status).in_(("queued", "running"))))
            return _view(db.one(TokenRow, name))

    def tokens(self) -> list[Issued]:
        with self._database.read() as db:
            return list(map(_view, db.rows(select(TokenRow).order_by(TokenRow.name))))

    def holder(self, secret: str) -> Token | None:
        with self._database.read() as db:
            rows = db.among(_HOLDER, TokenRow.hash, [_hash(secret)])
        return Token(name=rows[0].name, role=rows[0].role) if rows else None
