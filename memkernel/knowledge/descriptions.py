"""Texts wait here to be embedded, so that writing never needs the embedding model."""

from sqlmodel import Session

from memkernel.knowledge.database import tick
from memkernel.knowledge.tables import DescriptionRow, digest

TASKS = "tasks"  # The partition for tasks. Motifs have one for each language.


def store_description(session: Session, partition: str, text: str) -> int:
    """Returns the description's seq. Equal texts share one, and so one vector."""
    id = digest(partition, text)
    row = session.get(DescriptionRow, id)
    if row is None:
        row = DescriptionRow(id=id, seq=tick(session), partition=partition, text=text)
        session.add(row)
        session.flush()
    return row.seq
