"""The one place that calls Ray."""

import logging
import pickle
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.job_config import JobConfig

from memkernel.errors import InputError, MemkernelError
from memkernel.harness.cluster import LostError
from memkernel.version import VERSION

_LOOK_EVERY = 1.0


class InstallationError(InputError):
    """A node cannot run this version of memkernel."""


@dataclass(frozen=True)
class Call:
    reference: Any
    future: Future[bytes | str]
    nodes: frozenset[str]


def _entry() -> Callable[[str, bytes], bytes | str]:
    # Nested, so that Ray sends its code, and it runs where memkernel is missing too.
    def memkernel(version: str, request: bytes) -> bytes | str:
        try:
            from memkernel.version import VERSION

            if version != VERSION:
                return f"has memkernel {VERSION}"
            function, arguments = pickle.loads(request)
        except ImportError as error:
            return f"cannot import memkernel ({error})"
        context = ray.get_runtime_context()
        gpus = context.get_accelerator_ids().get("GPU", [])
        return pickle.dumps(function(context.get_node_id(), gpus, *arguments))

    return memkernel


class Connection:
    """Threads may share one. Once it is closed, their calls raise."""

    def __init__(self, address: str) -> None:
        self.address, self._lock, self._open = address, threading.Lock(), True
        self._task: Any = ray.remote(_entry())

    @contextmanager
    def _ray(self) -> Iterator[None]:
        with self._lock:
            if not self._open:
                raise MemkernelError("the connection to the Ray cluster is closed")
            try:
                yield
            except (RayError, ConnectionError) as error:
                cause = f"the Ray cluster at {self.address} stopped answering"
                raise MemkernelError(f"{cause}: {_gist(error)}") from None

    def close(self) -> None:
        """Ray then ends this process's workers, and their kernels with them."""
        with self._lock:
            self._open = False
            ray.shutdown()

    def nodes(self) -> dict[str, dict[str, Any]]:
        """Those that are alive and offer CPUs, by id."""
        with self._ray():
            found = ray.nodes()
        return {n["NodeID"]: n for n in found if n["Alive"] and n["Resources"].get("CPU")}

    def start(
        self,
        nodes: Collection[str],
        function: Callable[..., object],
        *arguments: object,
        cpus: float = 0,
        gpus: int = 0,
    ) -> Call:
        """Ray queues it for one of the nodes. It is first given that node's id, and its GPUs'."""
        with self._ray():
            reference = self._task.options(
                num_cpus=cpus,
                num_gpus=gpus,
                label_selector={"ray.io/node-id": f"in({','.join(sorted(nodes))})"},
                # Ray's retry would miss a node that replaces a lost one, and has no limit for
                # a worker that runs out of memory.
                max_retries=0,
            ).remote(VERSION, pickle.dumps((function, arguments)))
            return Call(reference, reference.future(), frozenset(nodes))

    def result(self, call: Call, seconds: float) -> Any:
        """Raises TimeoutError after `seconds`. Left alone, Ray waits for a dead node for ever."""
        deadline = time.monotonic() + seconds
        while not wait([call.future], _LOOK_EVERY).done:
            late = time.monotonic() > deadline
            if late or call.nodes.isdisjoint(self.nodes()):
                with self._ray():
                    ray.cancel(call.reference, force=True)
                raise TimeoutError if late else LostError("its node has left the cluster")
        try:
            answer = call.future.result()
        except (RayError, ConnectionError) as error:
            raise LostError(_gist(error)) from None
        if isinstance(answer, str):
            raise InstallationError(answer)
        return pickle.loads(answer)


@contextmanager
def connect(address: str) -> Iterator[Connection]:
    # Or workers would import from this folder, outside the sandbox, and it may hold problems.
    job: dict[str, Any] = {} if "://" in address else {"job_config": JobConfig(_client_job=True)}
    try:
        ray.init(address, **job, log_to_driver=False, logging_level=logging.ERROR)
    except (RayError, ConnectionError, RuntimeError, ValueError, ImportError) as error:
        ray.shutdown()
        hint = "" if "://" in address else "; from outside the cluster, use ray://HOST:10001"
        cause = _gist(error.__cause__ or error)
        raise InputError(f"cannot join the Ray cluster at {address}: {cause}{hint}") from None
    with closing(Connection(address)) as connection:
        yield connection


def _gist(error: BaseException) -> str:
    """Ray's messages hold whole tracebacks, in colour."""
    text = str(getattr(error, "cause", None) or error).partition("Traceback")[0]
    return " ".join(text.split())[:300].rstrip(".: ") or type(error).__name__
