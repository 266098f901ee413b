import pytest

from benchmarks.catalogue import PROBLEMS
from memkernel.harness.judge import Judge


@pytest.fixture(scope="session")
def judge_of():
    """One judge for each problem, so that its reference is computed once."""
    judges = {}

    def get(name, language="c"):
        if (name, language) not in judges:
            judges[name, language] = Judge(PROBLEMS[name], language)
        return judges[name, language]

    yield get
    for judge in judges.values():
        judge.close()
