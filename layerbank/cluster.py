"""Where tasks run: this process, a local Dask cluster, or a scheduler that the user started.

Internal: users choose with the `workers` and `scheduler` options of each job.
"""

from __future__ import annotations

import logging
import os
import pickle
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any, TypeVar

from layerbank.errors import LayerbankError
from layerbank.light import needing_torch
from layerbank.options import Workers

__all__: list[str] = []

T = TypeVar("T")
Calls = Iterator[tuple[int, Callable[[], T]]]  # each task, after its position

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_CONNECT_SECONDS = 10
_open: ContextVar[Cluster | None] = ContextVar("cluster", default=None)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """Runs tasks, each a tuple of arguments for one function."""

    client: Any = None  # a distributed.Client, or None for this process
    scheduler: str | None = None  # its address, if the user started it

    @property
    def size(self) -> int:
        """The number of worker processes."""
        return max(len(self.client.nthreads()), 1) if self.client else 1

    def run(
        self,
        function: Callable[..., T],
        tasks: Iterable[tuple[Any, ...]],
        in_flight: int | None = None,
    ) -> Iterator[tuple[int, T]]:
        """Yield (position, result) as tasks finish, with at most `in_flight` under way."""
        # A partial hides the arguments from Dask, which would search tuples and dicts for its keys.
        calls = enumerate(partial(function, *task) for task in tasks)
        return _run_here(calls) if self.client is None else self._run_on_workers(calls, in_flight)

    def _run_on_workers(self, calls: Calls[T], in_flight: int | None) -> Iterator[tuple[int, T]]:
        from distributed import KilledWorker, as_completed

        positions: dict[Any, int] = {}  # by future
        finished = as_completed(loop=self.client.loop)
        try:
            while True:
                room = (in_flight or 2 * self.size) - len(positions)
                for position, call in islice(calls, max(room, 0)):
                    task = _sealed(call, names_worker=bool(self.scheduler))
                    future = self.client.submit(pickle.loads, task, pure=False)
                    positions[future] = position
                    finished.add(future)
                if not positions:
                    return
                future = next(finished)
                yield positions.pop(future), future.result()
        except KilledWorker as error:
            raise LayerbankError(
                "Several workers died on the same task, most likely for lack of memory. "
                "Use fewer workers, or give each more memory."
            ) from error
        except ModuleNotFoundError as error:  # `_run_sealed` explains any but layerbank's own
            for worker, found in self.client.run(find_spec, "layerbank").items():
                if not found:
                    message = f"The worker at {worker} lacks layerbank. Install it there."
                    raise LayerbankError(message) from error
            raise
        finally:
            if self.client.status == "running":
                self.client.cancel(list(positions))

    def map(
        self,
        function: Callable[..., T],
        tasks: Iterable[tuple[Any, ...]],
        in_flight: int | None = None,
    ) -> list[T]:
        """The results of all tasks, in order."""
        results = dict(self.run(function, tasks, in_flight))
        return [results[position] for position in range(len(results))]


def _run_here(calls: Calls[T]) -> Iterator[tuple[int, T]]:
    """One at a time: NumPy and torch already spread each task over the cores."""
    import dask

    for position, call in calls:
        yield position, dask.get({"task": (call,)}, "task")


@dataclass(frozen=True)
class _RunsWhenLoaded:
    arguments: tuple[bytes, bool]

    def __reduce__(self) -> tuple[Any, ...]:
        return _run_sealed, self.arguments


def _sealed(call: Callable[[], object], names_worker: bool) -> bytes:
    """A task as bytes, which `pickle.loads` runs.

    An error while Dask itself unpickles a task shuts the worker down, and the scheduler unpickles
    it too. Sealed, it is an ordinary error of the task, and the scheduler needs neither the store
    nor layerbank.
    """
    import cloudpickle

    return pickle.dumps(_RunsWhenLoaded((cloudpickle.dumps(call), names_worker)))


def _run_sealed(call: bytes, names_worker: bool) -> object:
    from distributed import get_worker

    try:
        return pickle.loads(call)()
    except (LayerbankError, OSError, ImportError) as error:
        if not names_worker:
            raise
        kind = type(error) if isinstance(error, LayerbankError) else LayerbankError
        worker = f"{get_worker().address} on {socket.gethostname()}"
        raise kind(f"The worker at {worker}: {error}") from None


def cores() -> int:
    """The cores that this process may use. Under SLURM or taskset, the machine has more."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def choose_device(device: str | None) -> str:
    """The torch device that is asked for, if this machine has it, or else its best."""
    with needing_torch("Running a model, or training an MLP,"):
        import torch

    # device_count() alone also counts a GPU that this torch cannot use, such as one with too old a
    # driver.
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    present = ["cpu", "mps"] if torch.backends.mps.is_available() else ["cpu"]
    present += [f"cuda:{number}" for number in range(gpus)]
    if device is None:
        return "cuda:0" if gpus else present[-1]
    wanted = "cuda:0" if device.lower() == "cuda" else device.lower()
    if wanted not in present:
        raise LayerbankError(
            f"--device {device} is not available: torch finds only {', '.join(present)} here. "
            "Choose one of those."
        )
    return wanted


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Cluster]:
    """Start or join a cluster. With no option, use the one already open, or else this process."""
    Workers(workers, scheduler)  # checks them
    if workers is None and scheduler is None:
        yield _open.get() or Cluster()
        return
    with ExitStack() as stack:
        opening = _started(workers) if workers else _joined(str(scheduler))
        client = stack.enter_context(opening)
        cluster = Cluster(client, scheduler)
        stack.callback(_open.reset, _open.set(cluster))
        yield cluster


@contextmanager
def _started(workers: int) -> Iterator[Any]:
    with ExitStack() as stack:
        yield _start(stack, workers)


def _start(stack: ExitStack, workers: int) -> Any:
    import dask
    from distributed import Client, LocalCluster

    # Dask gives each worker one thread, by way of the parent's environment. Share the cores out
    # instead, and leave the environment as it was.
    before = dict(os.environ)

    def restore() -> None:
        os.environ.clear()
        os.environ.update(before)

    stack.callback(restore)
    threads = dict.fromkeys(_THREAD_VARIABLES, str(max(cores() // workers, 1)))
    settings = {
        "distributed.nanny.pre-spawn-environ": threads,
        "distributed.admin.large-graph-warning-threshold": "1 GB",
        "distributed.worker.profile.enabled": False,
    }
    stack.enter_context(dask.config.set(settings))
    try:
        local = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        if "Nanny failed to start" not in str(error):
            raise
        raise LayerbankError(
            "The workers could not start. Each one imports your script, so a script that passes "
            '`workers` must be a file, with its work under `if __name__ == "__main__":`.'
        ) from error
    stack.enter_context(local)
    return stack.enter_context(Client(local, set_as_default=False))


@contextmanager
def _joined(scheduler: str) -> Iterator[Any]:
    from distributed import Client
    from distributed.comm import CommClosedError

    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LayerbankError(
            f"No Dask scheduler answers at {scheduler}. Give the address that `dask scheduler` "
            "printed."
        ) from error

    def is_connected(record: object = None) -> bool:
        return client.status == "running"

    # Dask logs a traceback when it loses the scheduler, and the error below says all there is to
    # say.
    dask_log = logging.getLogger("distributed.client")
    dask_log.addFilter(is_connected)
    try:
        if not client.nthreads():
            log.info(
                "The scheduler at %s has no workers yet. The job starts when one joins.", scheduler
            )
        yield client
    except Exception as error:
        if is_connected() and not isinstance(error, CommClosedError):
            raise
        raise LayerbankError(
            f"The Dask scheduler at {scheduler} stopped answering. Start it and run the command "
            "again: what was saved is kept."
        ) from error
    finally:
        client.close()
        dask_log.removeFilter(is_connected)
