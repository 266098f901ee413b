import shutil
import sys
from contextlib import closing

import pytest
from sqlmodel import select

from memkernel import MemkernelError
from memkernel.knowledge.database import Database
from memkernel.knowledge.descriptions import store_description
from memkernel.knowledge.tables import DescriptionRow, VectorRow
from memkernel.retrieval import search as module
from memkernel.retrieval.search import Search
from memkernel.settings import Settings

TEXTS = ["softmax", "layer norm", "matrix multiplication", "convolution", "mean squared error"]
QUERY = "multiply two matrices"


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        write(opened, *TEXTS)
        write(opened, QUERY, partition="elsewhere")
        yield opened


def write(database, *texts, partition="tasks"):
    with database.write() as session:
        for text in texts:
            store_description(session, partition, text)


def opened(database, **settings):
    return closing(Search(database, Settings(**settings)))


def ask(database, search, count=10):
    [vector] = search.prepare(QUERY)
    with database.read() as session:
        found = search.nearest(session, ["tasks"], vector, count)
        texts = dict(session.exec(select(DescriptionRow.seq, DescriptionRow.text)).all())
    return [(texts[seq], round(similarity, 3)) for seq, similarity in found.items()]


@pytest.fixture
def exact(database, tmp_path):
    with opened(database) as search:
        answer = ask(database, search)
    assert answer[0][0] == "matrix multiplication" and len(answer) == len(TEXTS)
    assert not (tmp_path / "index").exists()
    return answer


def test_chroma_answers_as_the_exact_scan_does(database, exact):
    for _ in range(2):  # Built, then opened again.
        with opened(database, index_threshold=3) as search:
            assert ask(database, search) == exact
            assert search._index.owned and not search._scanned


def test_what_the_index_has_not_taken_is_scanned(database, exact, monkeypatch):
    monkeypatch.setattr(module, "_INDEX_BATCH", 2)
    with opened(database, index_threshold=3) as search:
        assert [ask(database, search) for _ in range(4)] == [exact] * 4


def test_the_index_has_one_owner_and_everyone_sees_every_write(database):
    with opened(database, index_threshold=3) as owner, opened(database, index_threshold=3) as guest:
        assert ask(database, owner) == ask(database, guest)
        assert owner._index.owned and not guest._index.owned
        write(database, QUERY)
        assert ask(database, guest, 1) == ask(database, owner, 1) == [(QUERY, 1.0)]
        owner.close()
        assert ask(database, guest, 1) == [(QUERY, 1.0)] and guest._index.owned


@pytest.mark.parametrize("harm", ["delete", "corrupt"])
def test_losing_the_index_loses_nothing(database, exact, tmp_path, harm):
    with opened(database, index_threshold=3) as search:
        ask(database, search)
    if harm == "delete":
        shutil.rmtree(tmp_path / "index")
    else:
        next(tmp_path.glob("index/*/chroma.sqlite3")).write_text("junk " * 1000)
    for _ in range(2):
        with opened(database, index_threshold=3) as search:
            assert ask(database, search) == exact
            rebuilt = search._index.owned
    assert rebuilt


def test_another_model_gets_vectors_of_its_own_and_is_remembered(database, exact):
    other = "sentence-transformers/all-MiniLM-L6-v2"
    with opened(database, embedding_model=other) as search:
        assert ask(database, search) == exact
    write(database, "pooling")
    with opened(database) as search:
        ask(database, search)
    with database.read() as session:
        models = session.exec(select(VectorRow.model)).all()
    assert (models.count("all-MiniLM-L6-v2"), models.count(other)) == (6, 7)


def test_a_model_that_does_not_load_is_not_remembered(database, exact, tmp_path):
    missing = str(tmp_path / "no" / "such" / "folder")
    with opened(database, embedding_model=missing) as search, pytest.raises(MemkernelError):
        ask(database, search)
    with opened(database) as search:
        assert ask(database, search) == exact


def test_an_index_that_crashed_its_owner_is_rebuilt(database, exact, tmp_path, monkeypatch):
    def builds():
        with opened(database, index_threshold=3) as search:
            assert ask(database, search) == exact
        return list(tmp_path.glob("index/build-*"))

    first = builds()
    assert builds() == first
    with monkeypatch.context() as crash, pytest.raises(SystemExit):
        crash.setattr("memkernel.retrieval.index.Index._collection", lambda *_: sys.exit())
        builds()
    assert len(rebuilt := builds()) == 1 and rebuilt != first
