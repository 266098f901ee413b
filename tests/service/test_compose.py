import json
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import pytest


def compose(*arguments, password):
    return subprocess.run(
        ["docker", "compose", "--env-file", os.devnull, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"POSTGRES_PASSWORD": password},
        capture_output=True,
        text=True,
    )


def test_compose_wires_the_service_to_its_servers_and_publishes_only_that():
    if not shutil.which("docker") or compose("version", password="").returncode:
        pytest.skip("Docker Compose is not installed")
    assert "set it in .env" in compose("config", password="").stderr
    services = json.loads(compose("config", "--format", "json", password="a@b/c").stdout)[
        "services"
    ]
    ours, theirs = (services[name]["environment"] for name in ("memkernel", "postgres"))
    database, index = (urlsplit(ours[f"MEMKERNEL_{name}_URL"]) for name in ("DATABASE", "CHROMA"))
    assert database.username == database.path[1:] == theirs["POSTGRES_USER"]
    assert ours["PGPASSWORD"] == theirs["POSTGRES_PASSWORD"] == "a@b/c"
    assert {database.hostname, index.hostname} == services["memkernel"]["depends_on"].keys()
    assert [name for name, service in services.items() if "ports" in service] == ["memkernel"]
    major = services["chroma"]["image"].partition(":")[2].partition(".")[0]
    assert version("chromadb").startswith(f"{major}.")
