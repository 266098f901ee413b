"""The Chroma index: a derived copy of the vectors, in a folder that one process owns."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout

from memkernel.knowledge.tables import digest
from memkernel.retrieval.embedding import Vectors

Batch = tuple[list[int], Vectors]  # Seqs, and a vector for each.


class Index:
    """Holds every vector up to the seq `upto`, with a collection for each partition."""

    @classmethod
    def claim(cls, folder: Path, identity: str, newest: int) -> Self | None:
        """None if the folder has an owner: Chroma loses vectors when two processes write."""
        lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return cls(folder, lock, identity, newest)

    def __init__(self, folder: Path, lock: FileLock, identity: str, newest: int) -> None:
        from chromadb import PersistentClient
        from chromadb.config import Settings

        self._lock = lock
        self._identity = identity
        self._mark = folder / "upto"
        owner, _, upto = (self._mark.read_text() if self._mark.is_file() else "").partition(" ")
        # An index of another store or model, or of a store since restored, is of no use.
        self.upto = int(upto) if owner == identity and int(upto) <= newest else 0
        if not self.upto:
            shutil.rmtree(folder, ignore_errors=True)
        self._client: Any = PersistentClient(folder, Settings(anonymized_telemetry=False))
        self._collections: dict[str, Any] = {}

    def add(self, batches: Mapping[str, Batch]) -> None:
        for partition, (seqs, vectors) in batches.items():
            self._collection(partition).upsert(ids=list(map(str, seqs)), embeddings=vectors)
        self.upto = max(max(seqs) for seqs, _ in batches.values())
        draft = self._mark.with_suffix(".new")
        draft.write_text(f"{self._identity} {self.upto}")
        draft.replace(self._mark)

    def nearest(self, partition: str, vector: Vectors, count: int) -> dict[int, float]:
        found = self._collection(partition).query(
            query_embeddings=vector[np.newaxis], n_results=count, include=["distances"]
        )
        pairs = zip(found["ids"][0], found["distances"][0], strict=True)
        return {int(seq): 1 - distance for seq, distance in pairs}

    def close(self) -> None:
        self._client.close()
        self._lock.release()

    def _collection(self, partition: str) -> Any:
        if partition not in self._collections:
            self._collections[partition] = self._client.get_or_create_collection(
                digest(partition),
                configuration={"hnsw": {"space": "cosine", "ef_search": 400}},
                embedding_function=None,
            )
        return self._collections[partition]
