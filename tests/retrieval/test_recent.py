from memkernel import Memory
from memkernel.records import Wording
from memkernel.retrieval.recent import Recent
from tests.knowledge.builders import child, draft


def test_it_keeps_one_version_of_the_most_recently_used():
    recent = Recent(most_bytes=10)
    for name, version in (("a", 1), ("a", 2), ("b", 1)):
        recent.keep(name, version, f"{name}{version}", size=4)
    assert recent.current({"a": 1}) == {}
    assert recent.current({"a": 2}) == {"a": "a2"}
    recent.keep("c", 1, "c1", size=4)
    assert recent.current({"a": 2, "b": 1, "c": 1}) == {"a": "a2", "c": "c1"}


def test_what_another_process_changes_is_in_the_next_suggestion(memory, tmp_path, database_url):
    def shown(by):
        items = by.suggest("one core is busy, and it has no OpenMP", language="c").items
        return next(item for item in items if item.motif.id == "c-threads")

    seen = [shown(memory)]
    with Memory(tmp_path / "memory", database_url=database_url) as other:
        parent = other.record(draft())
        for write in (
            lambda: other.record(child(parent, 2, "c-threads")),
            lambda: other.record(child(parent, 0.5, "c-threads")),
            lambda: other.revise_motif("c-threads", Wording(avoid="Never.")),
            lambda: other.retract(other.attempts()[0].id),
        ):
            write()
            seen.append(shown(memory))
            with Memory(tmp_path / "memory", database_url=database_url) as fresh:
                assert seen[-2] != seen[-1] == shown(fresh)
