"""Gets the plan to each worker once, and judges batches of samples there."""

import hashlib
import os
import pickle
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import temporary_folder
from onnxscope.sweeps.judge import Judge
from onnxscope.sweeps.plan import Plan
from onnxscope.sweeps.verdicts import PASSED, Assessment

_MOST_JUDGES = 2


@dataclass(frozen=True, slots=True)
class Ticket:
    """Names a packed plan by its hash. Workers on this machine read it from `path`."""

    key: str
    path: str


@dataclass(frozen=True, slots=True)
class Judged:
    """A batch's failures and scores, by position in it. None: the worker lacks the plan."""

    verdicts: dict[int, Assessment] | None
    seconds: float = 0.0


_lock = threading.Lock()
delivered: dict[str, bytes] = {}
_judges: dict[tuple[str, bool, int], Judge] = {}


def judge_batch(ticket: Ticket, batch: bytes, isolate: bool, packed: bytes | None) -> Judged:
    """A worker's task."""
    if (judge := _judge(ticket, isolate, packed)) is None:
        return Judged(None)
    start = time.perf_counter()
    verdicts = enumerate(map(judge.assess, pickle.loads(batch)))
    return Judged(
        {at: found for at, found in verdicts if found is not PASSED}, time.perf_counter() - start
    )


def _judge(ticket: Ticket, isolate: bool, packed: bytes | None) -> Judge | None:
    key = ticket.key, isolate, os.getpid()  # A session does not survive a fork.
    with _lock:
        if key not in _judges:
            packed = packed or delivered.get(ticket.key) or _from_file(ticket)
            if packed is None:
                return None
            while len(_judges) >= _MOST_JUDGES:
                del _judges[next(iter(_judges))]
            plan = Plan.unpacked(packed)
            _judges[key] = Judge(plan.isolated() if isolate else plan)
        return _judges[key]


def _from_file(ticket: Ticket) -> bytes | None:
    try:
        packed = Path(ticket.path).read_bytes()
    except OSError:
        return None
    # On another machine, the path may be someone else's file.
    return packed if hashlib.sha256(packed).hexdigest() == ticket.key else None


def forget(key: str) -> None:
    delivered.pop(key, None)
    for held in [held for held in list(_judges) if held[0] == key]:
        _judges.pop(held, None)


def dask_client(executor: Executor) -> Any:
    """The client behind a `Client.get_executor()`, which has no public way to it; or None."""
    is_dask = type(executor).__module__.startswith("distributed.")
    return getattr(executor, "_client", None) if is_dask else None


@contextmanager
def published(packed: bytes, executor: Executor) -> Iterator[Ticket]:
    """Put the plan where this executor's workers find it, for as long as the block lasts."""
    key = hashlib.sha256(packed).hexdigest()
    with ExitStack() as stack:
        stack.callback(forget, key)
        if (client := dask_client(executor)) is not None:
            from onnxscope.sweeps.dask_plugin import Delivery

            name = f"onnxscope-{key}"
            try:
                client.register_plugin(Delivery(key, packed), name=name)
            except Exception as error:  # A closed client raises one of several.
                why = "is closed" if client.status != "running" else f"failed ({error})"
                raise OnnxscopeError(
                    f"The Dask client {why}. Connect a new one, and pass its `get_executor()`."
                ) from error
            stack.callback(_unregister, client, name)
            yield Ticket(key, "")
        else:
            path = Path()
            with suppress(OnnxscopeError, OSError):  # Without the file, a task carries the plan.
                path = stack.enter_context(temporary_folder()) / "plan"
                path.write_bytes(packed)
            yield Ticket(key, str(path))


def _unregister(client: Any, name: str) -> None:
    with suppress(Exception):  # The cluster may be gone, and the results matter more.
        client.unregister_worker_plugin(name)
