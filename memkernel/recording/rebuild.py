"""Derives everything again from the log, after a migration or for `reindex`.

The setting `rebuild` says how far it has come. So a rebuild that is killed goes on when the memory
is next opened, and several processes that open it at once do no step twice.
"""

from sqlalchemy import delete, update
from sqlmodel import col, select

from memkernel.knowledge import merging
from memkernel.knowledge.duplicates import duplicate_key
from memkernel.knowledge.lessons import Recorded
from memkernel.learning import groups
from memkernel.recording.analyse import analyse_against
from memkernel.recording.append import store_changes
from memkernel.recording.arrivals import Arrival
from memkernel.recording.learn import learn
from memkernel.recording.standing import restate
from memkernel.records import Lesson, Task
from memkernel.store import attempts, export, schema
from memkernel.store.database import Database
from memkernel.store.descriptions import task_columns
from memkernel.store.tables import (
    AttemptRow,
    ChangeRow,
    CreditRow,
    EvidenceRow,
    MotifRow,
    MotifTaskRow,
    SettingRow,
    TaskRow,
)

_PROGRESS, _DUE = "rebuild", "due"  # Later, its value is the seq of the last attempt learned.
_PAGE = 500


def rebuild(database: Database) -> None:
    with database.write() as db:
        db.set_setting(_PROGRESS, _DUE)
    finish(database)


def finish(database: Database) -> None:
    """Does nothing unless a rebuild is due or under way."""
    while True:
        with database.read() as db:
            progress = db.setting(_PROGRESS)
        if progress is None:
            return
        _begin(database) if progress == _DUE else _learn_page(database, progress)


def _begin(database: Database) -> None:
    """Motifs and their examples stay. Their keys and all counts and values go."""
    with database.read() as db:
        bodies = db.rows(select(MotifRow.id, MotifRow.body))
    keys = {id: duplicate_key(id, Lesson(**body)) for id, body in bodies}
    with database.write(wait=schema.WAIT_SECONDS) as db:
        if db.setting(_PROGRESS) != _DUE:
            return
        for table in (*groups.TABLES, EvidenceRow, MotifTaskRow, ChangeRow):
            db.run(delete(table))
        db.run(update(MotifRow).values(wins=0))
        for id, body in db.rows(select(TaskRow.id, TaskRow.body).order_by(col(TaskRow.seq))):
            db.update(TaskRow, id, **task_columns(db, Task(**body)))
        for id, key in keys.items():
            db.update(MotifRow, id, duplicate_key=key)
        merging.regroup(db, {*keys.values()})
        db.set_setting(_PROGRESS, "0")


def _learn_page(database: Database, progress: str) -> None:
    later = attempts.WHOLE.where(AttemptRow.seq > int(progress)).order_by(col(AttemptRow.seq))
    with database.read() as db:
        rows = db.rows(later.limit(_PAGE))
        parents = attempts.views(db, (row.parent for row in rows))
        credited = export.credited(db, ids := [row.id for row in rows])
    new = []
    for row in rows:
        given = attempts.view(row), row.reporter, row.trust, row.id, row.created
        arrival = Arrival(*given, stage=row.stage, credited=credited[row.id])
        new.append((arrival, parents.get(row.parent)))
    analyses = analyse_against(database, new)
    with database.write(wait=schema.WAIT_SECONDS) as db:
        if db.setting(_PROGRESS) != progress:
            return
        if not rows:
            db.delete(SettingRow, SettingRow.name, [_PROGRESS])
            return
        for id, (task_key, code, template, _) in analyses.items():
            db.update(AttemptRow, id, task_key=task_key, code=code, template=template)
        recorded = [
            Recorded(one.row, one.attempt, one.parent, analyses[one.row.id].change)
            for one in restate(db, ids)
        ]
        store_changes(db, recorded)
        db.delete(CreditRow, CreditRow.attempt, ids)
        learn(db, recorded, new_examples=False)
        db.set_setting(_PROGRESS, str(rows[-1].seq))
