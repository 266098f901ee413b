"""The default model's vectors for the playbook, so that a new memory need not make them.

A text that is not here is embedded as any other. After rewording the playbook, run
`python -m memkernel.retrieval.vectors.shipped`.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from memkernel.identity.ids import digest
from memkernel.knowledge import playbook
from memkernel.knowledge.motifs import describe
from memkernel.retrieval.vectors.embedding import Vectors, load_encoder
from memkernel.settings import Settings

MODEL: str = Settings.model_fields["embedding_model"].default
_FILE = Path(__file__).with_suffix(".npz")


def embed_all(model: str, texts: Sequence[str]) -> list[Vectors]:
    found = {text: vectors()[key] for text in texts if (key := digest(model, text)) in vectors()}
    if missing := [text for text in texts if text not in found]:
        found |= zip(missing, load_encoder(model)(missing), strict=True)
    return [found[text] for text in texts]


@cache
def vectors() -> dict[str, Vectors]:
    """By a digest of the model and the text."""
    with np.load(_FILE) as stored:
        return dict(zip(stored["keys"].astype(str).tolist(), stored["vectors"], strict=True))


def playbook_texts() -> list[str]:
    return [describe(lesson) for lesson in playbook.lessons().values()]


if __name__ == "__main__":
    keys = np.array([digest(MODEL, text) for text in playbook_texts()], "S")
    np.savez(_FILE, keys=keys, vectors=load_encoder(MODEL)(playbook_texts()))
