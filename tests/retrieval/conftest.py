from tests.knowledge.conftest import memory

__all__ = ["memory"]
