import multiprocessing
import os
import platform
import signal
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import onnxscope
from tests.support.samples import (
    CRASHING,
    MIXED_GROUPS,
    fragile_model,
    mixed_samples,
    sample,
    summary,
)

MODEL = onnxscope.load(fragile_model())
traps = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 traps")


class Distant(ThreadPoolExecutor):
    """As if on another machine: its worker cannot see our files."""

    plans_sent = 0

    def submit(self, task, ticket, batch, isolate, plan):
        self.plans_sent += plan is not None
        return super().submit(task, replace(ticket, path=__file__), batch, isolate, plan)


class Forgetful(ProcessPoolExecutor):
    """As Python 3.11's pool is, to a task that is submitted at the moment when it breaks."""

    def submit(self, *task):
        super().submit(os._exit, 1).exception()
        return Future()


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"allowed_failures": 1},
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_threads_give_the_same_groups():
    with ThreadPoolExecutor(3) as executor:
        results = onnxscope.sweep(MODEL, mixed_samples(), executor=executor)

    assert (summary(results), results.total, results.notes) == (MIXED_GROUPS, 60, ())


def test_a_worker_without_our_files_asks_for_the_model():
    with Distant(1) as executor:
        results = onnxscope.sweep(MODEL, mixed_samples(3000), executor=executor)

    assert (summary(results), results.total) == (MIXED_GROUPS, 3000)
    assert 1 <= executor.plans_sent <= 2  # Two batches are under way before the first answer.


def test_samples_are_pulled_only_as_they_are_needed():
    with ThreadPoolExecutor(1) as executor:
        endless = iter(lambda: sample([99]), None)
        results = onnxscope.sweep(MODEL, endless, executor=executor, max_failures=3)

    assert 3 <= results.failed < 50


def test_ctrl_c_keeps_the_batches_that_are_done():
    def interrupted():
        yield from mixed_samples(3000)
        signal.raise_signal(signal.SIGINT)

    with ThreadPoolExecutor(1) as executor:
        results = onnxscope.sweep(MODEL, interrupted(), executor=executor)

    assert (results.interrupted, summary(results)) == (True, MIXED_GROUPS)


@traps
def test_a_crash_that_breaks_a_process_pool_is_a_group():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        results = onnxscope.sweep(MODEL, [sample(), CRASHING, *[sample()] * 20], executor=executor)

    assert [(g.finding.kind, g.finding.node, g.samples) for g in results.groups] == [
        ("crash", "divide", (1,))
    ]
    assert (results.total, "BrokenProcessPool" in results.notes[0]) == (22, True)


@pytest.mark.timeout(60)
def test_a_task_that_a_breaking_pool_forgets_is_run_here():
    with Forgetful(1, multiprocessing.get_context("spawn")) as executor:
        results = onnxscope.sweep(MODEL, [sample()], executor=executor)

    assert (results.passed, "BrokenProcessPool" in results.notes[0]) == (1, True)


def test_dask_gives_the_same_groups_and_no_task_carries_the_model(client):
    heavy = fragile_model()
    heavy.doc_string = np.random.default_rng(0).bytes(500_000).hex()
    executor, sizes = client.get_executor(), []
    submit = executor.submit

    def measured(task, ticket, batch, isolate, plan):
        sizes.append(len(batch) + len(plan or b""))
        return submit(task, ticket, batch, isolate, plan)

    executor.submit = measured
    results = onnxscope.sweep(heavy, mixed_samples(2000), executor=executor)

    assert (summary(results), results.total, results.notes) == (MIXED_GROUPS, 2000, ())
    assert max(sizes) < 500_000
    left = client.run(lambda dask_worker: [p for p in dask_worker.plugins if "onnxscope" in p])
    assert list(left.values()) == [[], []]


def test_dask_loses_no_sample_when_a_worker_is_killed(client):
    victim = next(iter(client.run(os.getpid).values()))

    def samples():
        for at, feeds in enumerate(mixed_samples(3000)):
            if at == 25:
                os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
            yield feeds

    results = onnxscope.sweep(MODEL, samples(), executor=client.get_executor())

    assert (summary(results), results.total) == (MIXED_GROUPS, 3000)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()


@traps
def test_a_sample_that_kills_dask_workers_is_a_group(client):
    samples = [sample(), CRASHING, *[sample()] * 20]

    results = onnxscope.sweep(MODEL, samples, executor=client.get_executor())

    assert [(g.finding.kind, g.samples) for g in results.groups] == [("crash", (1,))]
    assert (results.total, "KilledWorker" in results.notes[0]) == (22, True)


def test_a_closed_dask_client_is_a_clear_error(client):
    with type(client)(client.scheduler.address, set_as_default=False) as other:
        executor = other.get_executor()

    with pytest.raises(onnxscope.OnnxscopeError, match="The Dask client is closed"):
        onnxscope.sweep(MODEL, mixed_samples(), executor=executor)


def test_a_sweep_needs_no_temporary_file(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with ThreadPoolExecutor(1) as executor:
        results = onnxscope.sweep(MODEL, mixed_samples(), executor=executor)

    assert summary(results) == MIXED_GROUPS
