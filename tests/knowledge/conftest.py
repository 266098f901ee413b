import pytest

from tests.knowledge.builders import fresh_memory


@pytest.fixture
def memory(tmp_path):
    with fresh_memory(tmp_path / "memory") as opened:
        yield opened
