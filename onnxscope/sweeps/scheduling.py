"""Keeps an executor busy with batches of samples, and survives the death of its workers."""

import os
import pickle
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from onnxscope.errors import InputError, OnnxscopeError
from onnxscope.inputs import Item, read_inputs
from onnxscope.sweeps.delivery import Judged, dask_client, judge_batch, published
from onnxscope.sweeps.judge import Judge
from onnxscope.sweeps.plan import Feeds
from onnxscope.sweeps.tally import Tally
from onnxscope.sweeps.verdicts import PASSED

# Long enough to hide a task's overhead, and short enough for progress and Ctrl-C.
_BATCH_SECONDS = 0.5
_MOST_BATCH_SAMPLES, _MOST_BATCH_BYTES = 1000, 8_000_000
_BATCHES_FOR_EACH_WORKER = 2


@dataclass(slots=True)
class _Batch:
    samples: list[tuple[int, str | None, Feeds]] = field(default_factory=list)
    isolated: bool = False
    with_plan: bool = False


class Scheduler:
    """A batch whose worker dies is sent again, isolated: a crash is then a sample's verdict.

    One that fails even so is run here.
    """

    def __init__(self, executor: Executor, tally: Tally) -> None:
        self._executor, self._tally = executor, tally
        self._packed = tally.plan.packed()
        self._pending: dict[Future[Judged], _Batch] = {}
        self._size = 1
        self._isolating = self._broken = False

    def run(self, items: Iterator[Item]) -> None:
        numbered = enumerate(items)
        with published(self._packed, self._executor) as self._ticket:
            try:
                while not self._tally.is_full and (batch := self._next_batch(numbered)).samples:
                    self._submit(batch)
                    self._collect(leave=_BATCHES_FOR_EACH_WORKER * self._workers() - 1)
                self._collect(leave=0)
            finally:
                for future in self._pending:
                    future.cancel()

    def _workers(self) -> int:
        if (client := dask_client(self._executor)) is not None and not self._broken:
            with suppress(Exception):  # Asked each time, since a cluster may grow.
                return max(sum(client.nthreads().values()), 1)
        return getattr(self._executor, "_max_workers", None) or os.cpu_count() or 1

    def _next_batch(self, items: Iterator[tuple[int, Item]]) -> _Batch:
        batch, size = _Batch(), 0
        for at, (name, feeds) in items:
            if isinstance(feeds, InputError):
                self._tally.unreadable(at, name, feeds)
                if self._tally.is_full:
                    return _Batch()
                continue
            # A copy, since a generator may fill the same array again.
            batch.samples.append((at, name, read_inputs(feeds, self._tally.plan.graph)))
            size += sum(getattr(value, "nbytes", 0) for value in feeds.values())
            if len(batch.samples) >= self._size or size >= _MOST_BATCH_BYTES:
                break
        return batch

    def _submit(self, batch: _Batch) -> None:
        batch.isolated = self._isolating
        if not self._broken:
            # As bytes, because Dask would search every list and dict for tasks.
            data = pickle.dumps([feeds for _, _, feeds in batch.samples])
            plan = self._packed if batch.with_plan else None
            try:
                future = self._executor.submit(
                    judge_batch, self._ticket, data, batch.isolated, plan
                )
            except Exception as error:
                self._give_up(error)
            else:
                self._pending[future] = batch
                return
        self._run_here(batch)

    def _collect(self, *, leave: int) -> None:
        while len(self._pending) > leave and not self._tally.is_full:
            # Without a timeout, Ctrl-C would not end the wait on Windows.
            for future in wait(self._pending, 0.2, FIRST_COMPLETED).done:
                self._finish(future, self._pending.pop(future))
            self._take_back_if_broken()

    def _take_back_if_broken(self) -> None:
        """Before Python 3.12, a task that is submitted just as a pool breaks never ends."""
        if isinstance(self._executor, ProcessPoolExecutor) and self._executor._broken:
            self._give_up(BrokenProcessPool(self._executor._broken))
            for future in [future for future in self._pending if not future.done()]:
                self._run_here(self._pending.pop(future))

    def _finish(self, future: Future[Judged], batch: _Batch) -> None:
        try:
            judged = future.result()
        except OnnxscopeError:
            raise
        except Exception as error:
            if batch.isolated or isinstance(error, BrokenExecutor):
                self._give_up(error)
            elif not self._isolating:
                self._isolating = True
                self._tally.notes[
                    f"A task was lost ({type(error).__name__}), so the rest ran isolated."
                ] = None
            self._submit(batch)
            return
        if judged.verdicts is None:
            batch.with_plan = True
            self._submit(batch)
            return
        fitting = _BATCH_SECONDS * len(batch.samples) / max(judged.seconds, 1e-6)
        self._size = max(1, int(min(fitting, 4 * self._size, _MOST_BATCH_SAMPLES)))
        for position, sample in enumerate(batch.samples):
            self._tally.count(*sample, judged.verdicts.get(position, PASSED))

    def _give_up(self, error: Exception) -> None:
        if not self._broken:
            self._broken = True
            why = f"{type(error).__name__}: {str(error)[:200]}"
            self._tally.notes[f"The executor failed ({why}), so the rest ran here."] = None

    @cached_property
    def _own_judge(self) -> Judge:
        return Judge(self._tally.plan.isolated())

    def _run_here(self, batch: _Batch) -> None:
        self._size = 1
        for sample in batch.samples:
            if not self._tally.is_full:
                self._tally.count(*sample, self._own_judge.assess(sample[2]))
