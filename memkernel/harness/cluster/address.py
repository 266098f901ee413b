"""What is checked and set before Ray is imported. Ray itself takes minutes to give up."""

import os
import socket
from importlib.util import find_spec
from urllib.parse import urlsplit

from memkernel.errors import InputError

_SECONDS = 5
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a late call would start a cluster of its own
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the working folder
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": str(_SECONDS),
    "RAY_gcs_server_request_timeout_seconds": str(2 * _SECONDS),
}


def check(address: str) -> None:
    if not find_spec("ray"):
        raise InputError(
            "--ray needs Ray, which is not installed; install memkernel[ray], "
            "as by `pip install '.[ray]'` in a clone"
        )
    if address == "auto":
        return
    try:
        socket.create_connection(_endpoint(address), _SECONDS).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot reach a Ray cluster at {address}: {cause}; check --ray or MEMKERNEL_RAY"
        ) from None


def prepare(address: str) -> None:
    check(address)
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)


def _endpoint(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(
        f"{address!r} is not a Ray address; write ray://HOST:10001, "
        "or on a node of the cluster HOST:6379 or auto"
    )
