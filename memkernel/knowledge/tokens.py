"""Clients' credentials. Only a hash is stored; a token is too random to need a slow one."""

import hashlib
import secrets
from datetime import UTC, datetime

from sqlalchemy import bindparam, update
from sqlmodel import col, select

from memkernel.errors import ConflictError, NotFoundError
from memkernel.knowledge.database import Database, run
from memkernel.knowledge.tables import JobRow, TokenRow
from memkernel.messages import Issued, Role, Token

_HOLDER = select(TokenRow.name, TokenRow.role).filter_by(hash=bindparam("hash"), revoked=None)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _view(row: TokenRow, secret: str | None = None) -> Issued:
    return Issued(**row.model_dump(exclude={"hash"}), token=secret)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_token(self, name: str, role: Role) -> Issued:
        """A revoked name can be given a new token, which keeps its history in one place."""
        token, secret = Token(name=name, role=role), f"mk_{secrets.token_urlsafe(32)}"
        with self._database.write() as session:
            old = session.get(TokenRow, name)
            if name == "local" or (old and not old.revoked):
                raise ConflictError(
                    f"The name {name!r} is taken. Revoke it, or use another.", "name"
                )
            row = session.merge(TokenRow(**dict(token), hash=_hash(secret), revoked=None))
            return _view(row, secret)

    def revoke_token(self, name: str) -> Issued:
        """Its unfinished jobs are cancelled too."""
        with self._database.write() as session:
            if not (row := session.get(TokenRow, name)):
                raise NotFoundError(f"No token is named {name!r}. `token list` shows them.")
            row.revoked = row.revoked or datetime.now(UTC)
            own = update(JobRow).filter_by(reporter=name).values(status="cancelled")
            session.connection().execute(own.where(col(JobRow.status).in_(("queued", "running"))))
            return _view(row)

    def tokens(self) -> list[Issued]:
        with self._database.read() as session:
            return list(map(_view, session.exec(select(TokenRow).order_by(TokenRow.name))))

    def holder(self, secret: str) -> Token | None:
        with self._database.read() as session:
            rows = run(session, _HOLDER, hash=_hash(secret))
        return Token(name=rows[0].name, role=rows[0].role) if rows else None
