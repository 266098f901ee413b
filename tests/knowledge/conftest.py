import pytest

from tests.knowledge.builders import fresh_memory


@pytest.fixture
def memory(tmp_path, database_url):
    with fresh_memory(tmp_path / "memory", database_url) as opened:
        yield opened
