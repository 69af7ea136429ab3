import errno
import gc
import random
import tempfile
import weakref

import numpy as np
import pytest

import onnxscope
from onnxscope.runtime.capture.segments import Segment
from tests.support.models import parse

SIZE, STEPS, BUDGET = 50_000, 60, 2_000_000
X = {"x": np.zeros(SIZE, "float32")}


def chain(step, **weights):
    nodes = " ".join(step.format(i=i, j=i + 1) for i in range(STEPS))
    text = f"(float[N] x) => (float[N] y) {{ t0 = Identity(x) {nodes} y = Identity(t{STEPS}) }}"
    return parse(text, one=np.float32(1), **weights)


COUNTING = chain("t{j} = Add(t{i}, one)")
NOISY = chain("r{j} = RandomNormalLike(t{i}) t{j} = Add(t{i}, r{j})")


@pytest.fixture
def executed(monkeypatch):
    """The nodes that onnxruntime is asked to run."""
    nodes, execute = [], Segment.execute
    monkeypatch.setattr(
        Segment, "execute", lambda self, *a, **k: nodes.extend(self.nodes) or execute(self, *a, **k)
    )
    return nodes


@pytest.fixture
def segment_bytes(monkeypatch):
    """What each segment makes."""
    made, execute = [], Segment.execute

    def measured(self, *args, **options):
        values, types = execute(self, *args, **options)
        made.append(sum(value.nbytes for value in values))
        return values, types

    monkeypatch.setattr(Segment, "execute", measured)
    return made


def test_any_order_of_reading_gives_the_right_values_within_the_budget():
    run = onnxscope.run(COUNTING, X, memory=BUDGET)
    seen = []

    for i in random.Random(0).choices(range(STEPS), k=100):
        assert (run[f"t{i}"] == i).all()
        seen.append(weakref.ref(run[f"t{i}"]))
        assert sum({id(r()): r().nbytes for r in seen if r() is not None}.values()) <= BUDGET


@pytest.mark.parametrize("memory", [BUDGET, 0])
def test_reading_in_graph_order_replays_each_node_at_most_once(executed, memory):
    run = onnxscope.run(
        chain("u{i} = Abs(t{i}) v{i} = Neg(u{i}) t{j} = Sub(t{i}, v{i})"), X, memory=memory
    )
    executed.clear()

    assert all(name in run and run.type(name).shape == (SIZE,) for name in run)
    assert executed == []
    assert not any(value.any() for value in run.values())
    assert 0 < len(executed) == len(set(executed))


@pytest.mark.parametrize("growth", ["Expand(small, size)", "Sub(column, small)"])
def test_a_tensor_that_suddenly_grows_does_not_flood_a_segment(segment_bytes, growth):
    before = " ".join(f"s{i + 1} = Neg(s{i})" for i in range(100))
    after = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(STEPS))
    nodes = f"small = Neg(s100) column = Unsqueeze(small, one) t0 = {growth} {after}"
    model = parse(f"(float[N] s0) => (t{STEPS}) {{ {before} {nodes} }}", size=[200, 200], one=[1])
    assert onnxscope.run(model, {"s0": [0.0] * 200}, memory=BUDGET).failure is None

    assert max(segment_bytes) <= BUDGET / 4


def test_one_large_tensor_in_each_layer_does_not_make_every_node_a_segment(segment_bytes):
    layer = """wide{j} = Expand(t{i}, size) a{j} = ReduceMax<keepdims = 0>(wide{j}, rows)
        b{j} = Abs(a{j}) c{j} = Neg(b{j}) t{j} = Relu(c{j})"""
    model = chain(layer, size=[90, 1000], rows=[0])
    assert onnxscope.run(model, {"x": X["x"][:1000]}, memory=BUDGET).failure is None

    assert max(segment_bytes) <= BUDGET / 4
    assert len(segment_bytes) < 1.2 * STEPS


def test_random_values_are_spilled_and_read_the_same_every_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run = onnxscope.run(NOISY, X, memory=BUDGET)

    for i in reversed(range(STEPS)):
        np.testing.assert_array_equal(run[f"t{i}"] + run[f"r{i + 1}"], run[f"t{i + 1}"])
    spill = run.slot("y").store._spill_file._file
    del run
    gc.collect()
    assert spill.closed
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_a_clear_error(monkeypatch):
    def full(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("onnxscope.runtime.store.spill._WholeWrites.write", full)

    with pytest.raises(onnxscope.OnnxscopeError, match=r"No space left on device.*raise `memory`"):
        onnxscope.run(NOISY, X, memory=BUDGET)


def test_a_budget_that_is_no_size_is_refused():
    with pytest.raises(onnxscope.OnnxscopeError, match="'lots' is not a size"):
        onnxscope.run(COUNTING, X, memory="lots")
