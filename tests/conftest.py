import pytest


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """No test may touch the memory of whoever runs it."""
    monkeypatch.setenv("MEMKERNEL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
