import pytest

import onnxscope
from tests.snapshots.bits import bits
from tests.support.models import case_files, export_inputs, export_path


def test_the_tensors_around_the_findings_and_the_inputs_are_kept(reopened, demo):
    snapshot = reopened(demo, tensors="findings")
    lacking = [key for key in snapshot.run if key not in snapshot.run]

    assert bits(snapshot.run.failure.inputs) == bits(demo.run.failure.inputs)
    assert bits(snapshot.run.inputs) == bits(demo.run.inputs)
    assert snapshot.left_out == (f"{len(lacking)} values outside the chosen tensors",)
    assert snapshot.run.type(lacking[0]) == demo.run.type(lacking[0])
    with pytest.raises(KeyError, match="not among the chosen tensors"):
        snapshot.run[lacking[0]]


def test_in_a_loop_only_the_failing_iteration_is_kept(reopened):
    report = onnxscope.diagnose(*case_files("bad_id_in_a_loop"))
    run, indices = reopened(report, tensors="findings").run, report.run.failure.node.inputs[1]
    assert [f"{indices}@{at}" in run for at in (0, 4)] == [False, True]


def test_tensors_are_chosen_by_name(reopened, demo):
    name = "/embeddings/word_embeddings/Gather_output_0"
    assert bits(reopened(demo, tensors=[name]).run[name]) == bits(demo.run[name])
    with pytest.raises(onnxscope.OnnxscopeError, match="Did you mean"):
        reopened(demo, tensors=[name[:-1]])


@pytest.mark.parametrize("share", [0.15, 0.4, 0.9, 1.0])
def test_a_size_cap_holds_and_keeps_the_inputs_and_outputs(reopened, tmp_path, share):
    run = onnxscope.run(export_path("gpt2"), export_inputs("gpt2"))
    reopened(run)
    cap = int(share * (tmp_path / "a.onnxscope").stat().st_size)
    snapshot = reopened(run, max_size=cap)

    assert (tmp_path / "a.onnxscope").stat().st_size <= cap
    assert bool(snapshot.left_out) == (share < 1)
    assert bits(snapshot.run.inputs) == bits(run.inputs)
    assert all(bits(snapshot.run[key]) == bits(run[key]) for key in run if key in snapshot.run)


@pytest.mark.parametrize("name", ["a.onnxscope", "a.html"])
def test_a_cap_that_nothing_fits_is_an_error(demo, tmp_path, name):
    with pytest.raises(onnxscope.OnnxscopeError, match=r"cannot fit 1\.0 kB"):
        onnxscope.save(demo, tmp_path / name, max_size="1kB")
    assert list(tmp_path.iterdir()) == []


def test_a_page_keeps_to_its_cap(tmp_path):
    run = onnxscope.run(export_path("gpt2"), export_inputs("gpt2"))
    bare = onnxscope.save(run, tmp_path / "a.html", budget=0).stat().st_size
    size = onnxscope.save(run, tmp_path / "a.html", max_size=bare + 60_000).stat().st_size
    assert bare + 10_000 < size <= bare + 60_000
