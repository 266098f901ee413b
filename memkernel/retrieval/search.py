"""Nearest descriptions: the index's answer, plus an exact scan of what it has not taken."""

import heapq
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from sqlalchemy import bindparam, func
from sqlmodel import Session, col, select

from memkernel.knowledge.database import Database, run, setting
from memkernel.knowledge.tables import ClockRow, DescriptionRow, SettingRow, VectorRow, digest
from memkernel.retrieval.embedding import Vectors, embed
from memkernel.retrieval.index import Batch, Index
from memkernel.retrieval.recent import Recent
from memkernel.retrieval.shipped import embed_all
from memkernel.settings import Settings

_EMBED_BATCH = 256
_INDEX_BATCH = 1000  # The most that the index takes in one search, so that none stalls for long.
_COMPARED_BYTES = 16_000_000
_OF_MODEL = col(VectorRow.model) == bindparam("model")
_NEWEST = select(func.coalesce(func.max(VectorRow.seq), 0)).where(_OF_MODEL)
_WAITING = (
    select(DescriptionRow.seq, DescriptionRow.text)
    .where(DescriptionRow.seq > _NEWEST.scalar_subquery())
    .order_by(col(DescriptionRow.seq))
    .limit(_EMBED_BATCH)
)
_VECTORS = select(VectorRow.seq, VectorRow.vector).where(
    _OF_MODEL, col(VectorRow.seq).in_(bindparam("seqs", expanding=True))
)
_log = logging.getLogger(__name__)


def _cosines(vectors: Vectors, vector: Vectors) -> Vectors:
    # Not `@`: BLAS would wake threads, which then spin on the cores that the next request needs.
    found: Vectors = np.einsum("ij,j->i", vectors, vector)
    return found


class Search:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._threshold = settings.index_threshold
        self._lock = threading.Lock()
        self._index = Index(database.path.with_name("index"))
        self._index_failed = self._large = False
        self._scanned: dict[str, Batch] = {}
        self._compared: Recent[int, bytes] = Recent(_COMPARED_BYTES)
        self._seen = 0  # Every vector up to this seq is in the index or in `_scanned`.
        with database.read() as session:
            self._remembered = setting(session, "embedding_model")
        chosen = "embedding_model" in settings.model_fields_set
        self.model = (
            self._remembered if self._remembered and not chosen else settings.embedding_model
        )

    def prepare(self, *texts: str) -> list[Vectors]:
        """Embeds queries, and whatever has been written since the last. Call outside a session."""
        with self._lock:
            vectors = [embed(self.model, text) for text in texts]
            while self._embed_waiting():
                pass
            if self._remembered != self.model:
                with self._database.write() as session:
                    session.merge(SettingRow(name="embedding_model", value=self.model))
                self._remembered = self.model
            return vectors

    def nearest(
        self, session: Session, partitions: Iterable[str], vector: Vectors, count: int
    ) -> dict[int, float]:
        """The seqs of the nearest descriptions, with their cosine similarity, nearest first."""
        partitions = list(partitions)
        with self._lock:
            newest = self._newest(session)
            # With nothing new, a small store is small still.
            asks = newest > self._seen or self._index.owned or self._large
            found = self._ask_index(session, partitions, vector, count) if asks else {}
            if newest > self._seen:
                self._catch_up(session)
            for seqs, vectors in filter(None, map(self._scanned.get, partitions)):
                similarity = _cosines(vectors, vector)
                best = np.argsort(-similarity)[:count].tolist()
                found |= zip([seqs[i] for i in best], similarity[best].tolist(), strict=True)
        return dict(heapq.nlargest(count, found.items(), key=lambda pair: pair[1]))

    def similarity(
        self, session: Session, seqs: Sequence[int], vector: Vectors
    ) -> dict[int, float]:
        found = self._compared.current(dict.fromkeys(seqs, 0))  # A vector never changes.
        if missing := [seq for seq in seqs if seq not in found]:
            for seq, stored in run(session, _VECTORS, model=self.model, seqs=missing):
                found[seq] = self._compared.keep(seq, 0, stored, len(stored))
        vectors = np.frombuffer(b"".join(found.values()), "f4").reshape(-1, len(vector))
        return dict(zip(found, _cosines(vectors, vector).tolist(), strict=True))

    def close(self) -> None:
        with self._lock:
            self._index.close()

    def _newest(self, session: Session) -> int:
        return int(run(session, _NEWEST, model=self.model)[0][0])

    def _embed_waiting(self) -> bool:
        """Embeds one batch. Vectors are made in order, so the newest says which are missing."""
        with self._database.read() as session:
            rows = run(session, _WAITING, model=self.model)
        if rows:
            vectors = embed_all(self.model, [row.text for row in rows])
            with self._database.write() as session:
                newest = self._newest(session)  # Another process may have been quicker.
                session.add_all(
                    VectorRow(model=self.model, seq=row.seq, vector=vector.tobytes())
                    for row, vector in zip(rows, vectors, strict=True)
                    if row.seq > newest
                )
        return len(rows) == _EMBED_BATCH

    def _after(self, session: Session, seq: int, limit: int | None = None) -> dict[str, Batch]:
        query = (
            select(DescriptionRow.partition, VectorRow.seq, VectorRow.vector)
            .join(DescriptionRow)
            .where(VectorRow.model == self.model, VectorRow.seq > seq)
            .order_by(col(VectorRow.seq))
            .limit(limit)
        )
        rows: dict[str, dict[int, bytes]] = defaultdict(dict)
        for partition, row_seq, vector in session.exec(query):
            rows[partition][row_seq] = vector
        return {
            name: (list(part), np.frombuffer(b"".join(part.values()), "f4").reshape(len(part), -1))
            for name, part in rows.items()
        }

    def _catch_up(self, session: Session) -> None:
        for partition, (seqs, vectors) in self._after(session, self._seen).items():
            self._seen = max(self._seen, seqs[-1])
            old_seqs, old_vectors = self._scanned.get(partition, ([], vectors[:0]))
            self._scanned[partition] = (old_seqs + seqs, np.concatenate([old_vectors, vectors]))

    def _ask_index(
        self, session: Session, partitions: list[str], vector: Vectors, count: int
    ) -> dict[int, float]:
        index = self._index
        try:
            if not (index.owned or self._index_failed) and self._is_large(session):
                store = session.exec(select(ClockRow.id)).one()
                index.claim(digest(store, self.model), self._newest(session))
            if not index.owned:
                return {}
            if batches := self._after(session, index.upto, _INDEX_BATCH):
                index.add(batches)
            self._forget(index.upto)
            answers = (index.nearest(partition, vector, count) for partition in partitions)
            return {seq: similarity for answer in answers for seq, similarity in answer.items()}
        except Exception as error:  # noqa: BLE001 - whatever ails a derived copy, SQL can answer.
            _log.warning("Discarding the index in %s, to be rebuilt: %s", index.folder, error)
            index.close(discard=True)
            self._index_failed, self._scanned, self._seen = True, {}, 0
            return {}

    def _is_large(self, session: Session) -> bool:
        vectors = select(VectorRow.seq).filter_by(model=self.model)
        beyond = vectors.offset(self._threshold).limit(1)
        self._large = self._large or session.exec(beyond).first() is not None
        return self._large

    def _forget(self, upto: int) -> None:
        """Stops scanning what the index holds."""
        self._seen = max(self._seen, upto)
        for partition, (seqs, vectors) in self._scanned.items():
            taken = int(np.searchsorted(seqs, upto, side="right"))
            self._scanned[partition] = (seqs[taken:], vectors[taken:])
