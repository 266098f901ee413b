import pytest

from tests.builders import fresh_memory


@pytest.fixture
def memory(scratch_home):
    with fresh_memory(scratch_home) as memory:
        yield memory


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "repository").mkdir()
    return tmp_path / "repository"
