import json
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from memkernel import Client
from tests.builders import fresh_memory


@contextmanager
def serving(home, port=0, **variables):
    """The real command, on loopback."""
    environment = os.environ | {"MEMKERNEL_HOME": str(home)} | variables
    command = [sys.executable, "-m", "memkernel", "serve", "--port", str(port), "--json"]
    with (
        (log := home / "log").open("a") as errors,
        subprocess.Popen(command, env=environment, stdout=-1, stderr=errors) as process,
    ):
        try:
            said = json.loads(process.stdout.readline())
            yield SimpleNamespace(**said, process=process, home=home, log=log)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Shared, so each test uses tasks of its own. It has a token and a client for each role."""
    fresh_memory(home := tmp_path_factory.mktemp("service")).close()
    with serving(home) as service, Client(service.url, service.token) as admin:
        roles = "read", "write", "measure", "run"
        service.tokens = {role: admin.create_token(role, role).token for role in roles}
        service.tokens["admin"] = service.token
        for role, token in service.tokens.items():
            setattr(service, role, Client(service.url, token))
        yield service
