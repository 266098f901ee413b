"""Answers a question, and logs the answer."""

from memkernel.knowledge import attempts
from memkernel.knowledge.database import Database, find
from memkernel.knowledge.descriptions import TASKS
from memkernel.knowledge.tables import AttemptRow, Json, SuggestionRow, new_id
from memkernel.knowledge.tags import describe_task
from memkernel.records import Suggestion
from memkernel.retrieval import neighbours, ranking
from memkernel.retrieval.cards import Cards
from memkernel.retrieval.embedding import Vectors
from memkernel.retrieval.question import Question, Reading, read_question
from memkernel.retrieval.relevance import is_related
from memkernel.retrieval.search import Search

_RUNNERS_UP = 30  # How many of the motifs that were not shown are logged.


def suggest(
    database: Database, search: Search, cards: Cards, question: Question, reporter: str
) -> Suggestion:
    parent = None
    if question.parent:
        with database.read() as session:
            parent = attempts.view(session, find(session, AttemptRow, question.parent, "parent"))
    reading = read_question(question, parent)
    for_tasks = describe_task(reading.task) if reading.task else reading.description
    motif_vector, task_vector = search.prepare(reading.description, for_tasks)
    with database.read() as session:
        found = ranking.candidates(session, search, cards, reading, motif_vector, question.k)
        kernels, pitfalls = neighbours.precedents(session, search, reading, task_vector)
        tasks = {} if reading.on_topic else search.nearest(session, [TASKS], task_vector, 1)
    if not _answerable(search, reading, motif_vector, found, max(tasks.values(), default=0)):
        found, kernels, pitfalls = [], [], []
    shown, rest = ranking.choose(found, question.k)
    row = SuggestionRow(
        id=new_id("s"),
        reporter=reporter,
        question=_asked(question, reading),
        # The policy is deterministic, so these are the only probabilities.
        shown=[_logged(candidate, probability=1) for candidate in shown],
        passed_over=[_logged(candidate, probability=0) for candidate in rest[:_RUNNERS_UP]],
    )
    with database.write_aside() as session:
        session.add(row)
    items = tuple(ranking.item(candidate, reading) for candidate in shown)
    return Suggestion(id=row.id, items=items, kernels=tuple(kernels), pitfalls=tuple(pitfalls))


def _answerable(
    search: Search, reading: Reading, vector: Vectors, found: list[ranking.Candidate], task: float
) -> bool:
    """`task` is the similarity of the nearest task."""
    if reading.on_topic or any(one.motif.id == reading.repair for one in found):
        return True
    nearest, words = max([task, *(one.similarity for one in found)]), [one.words for one in found]
    return reading.worded and is_related(search.model, reading.description, vector, nearest, words)


def _asked(question: Question, reading: Reading) -> Json:
    """Tags and the embedded text stand in for sources, which would swell the log."""
    bulky = dict.fromkeys(("text", "error", "source", "profile"), True) | {"task": {"source"}}
    asked = question.model_dump(mode="json", exclude=bulky, exclude_none=True)
    return asked | {"description": reading.description, "tags": sorted(reading.situation.tags)}


def _logged(candidate: ranking.Candidate, probability: float) -> Json:
    return {
        "motif": candidate.motif.id,
        "version": candidate.motif.version,
        "q": candidate.q.model_dump(),
        "similarity": round(candidate.similarity, 4),
        "score": round(candidate.score, 4),
        "probability": probability,
    }
