"""The Chroma index: a derived copy of the vectors, in a folder that one process owns."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from memkernel.knowledge.tables import Json, digest, new_id
from memkernel.retrieval.embedding import Vectors

Batch = tuple[list[int], Vectors]  # Seqs, and a vector for each.


class Index:
    """Holds every vector up to the seq `upto`, with a collection for each partition."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.upto = 0
        self._lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
        self._mark = folder / "mark.json"
        self._trial = folder / "loading"
        self._loaded: set[str] = set()
        self._state: Json = {}
        self._client: Any = None
        self._collections: dict[str, Any] = {}

    @property
    def owned(self) -> bool:
        return self._lock.is_locked

    def claim(self, identity: str, newest: int) -> None:
        """Takes the folder unless it has an owner: Chroma loses vectors if two processes write."""
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return
        from chromadb import PersistentClient
        from chromadb.config import Settings

        mark = json.loads(self._mark.read_text()) if self._mark.is_file() else None
        # An index of another store or model, or of a store since restored, is of no use.
        if (
            not mark
            or mark["identity"] != identity
            or mark["upto"] > newest
            or self._trial.exists()
        ):
            shutil.rmtree(self.folder, ignore_errors=True)
            # A new path, because Chroma caches a client by its path even if it failed to start.
            mark = {"identity": identity, "build": new_id("build"), "upto": 0}
        self._state, self.upto = mark, mark["upto"]
        settings = Settings(anonymized_telemetry=False)
        self._client = PersistentClient(self.folder / mark["build"], settings)

    def add(self, batches: Mapping[str, Batch]) -> None:
        for partition, (seqs, vectors) in batches.items():
            with self._using(partition) as collection:
                collection.upsert(ids=list(map(str, seqs)), embeddings=vectors)
        self.upto = max(max(seqs) for seqs, _ in batches.values())
        draft = self._mark.with_suffix(".new")
        draft.write_text(json.dumps(self._state | {"upto": self.upto}))
        draft.replace(self._mark)

    def nearest(self, partition: str, vector: Vectors, count: int) -> dict[int, float]:
        with self._using(partition) as collection:
            found = collection.query(
                query_embeddings=vector[np.newaxis], n_results=count, include=["distances"]
            )
        pairs = zip(found["ids"][0], found["distances"][0], strict=True)
        return {int(seq): 1 - distance for seq, distance in pairs}

    def close(self, *, discard: bool = False) -> None:
        if self._client:
            self._client.close()
        if discard and self.owned:
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()
        self._client, self._collections, self._loaded = None, {}, set()

    @contextmanager
    def _using(self, partition: str) -> Iterator[Any]:
        """Loading a damaged file can crash Chroma. The marker then has the next owner rebuild."""
        if first := partition not in self._loaded:
            self._trial.touch()
        yield self._collection(partition)
        if first:
            self._loaded.add(partition)
            self._trial.unlink()

    def _collection(self, partition: str) -> Any:
        if partition not in self._collections:
            self._collections[partition] = self._client.get_or_create_collection(
                digest(partition),
                configuration={"hnsw": {"space": "cosine", "ef_search": 400}},
                embedding_function=None,
            )
        return self._collections[partition]
