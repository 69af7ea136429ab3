import numpy as np
import pytest

import onnxscope
from tests.support.models import case_files, export_inputs, export_path, parse, plain_run

LOG = parse("(float[2] x) => (float[2] y) { [a] t = Neg(x) [b] u = Log(t) [c] y = Abs(u) }")
X = {"x": np.array([-1, 1], "float32")}


def loop_debugger():
    return onnxscope.Debugger(export_path("scripted_loop"), export_inputs("scripted_loop"))


def test_each_step_runs_one_node():
    debugger = onnxscope.Debugger(LOG, X)
    seen = []
    while not debugger.finished:
        seen.append((debugger.node.id, list(debugger.run)))
        debugger.step()

    assert seen == [("a", ["x"]), ("b", ["x", "t"]), ("c", ["x", "t", "u"])]
    np.testing.assert_equal(debugger.run.outputs, plain_run(LOG, X))


def test_step_goes_over_a_body_and_step_into_enters_it():
    assert loop_debugger().run_to("/Loop").step().node.id == "/ReduceSum"

    debugger = loop_debugger().run_to("/Loop").step_into()

    assert (debugger.node.graph.owner.id, debugger.address.iterations) == ("/Loop", (0,))
    assert debugger.step_out().node.id == "/ReduceSum"


def test_a_breakpoint_by_op_stops_in_each_iteration():
    debugger = loop_debugger()
    point = debugger.break_at(op="Gemm")

    assert [str(debugger.resume().address) for _ in range(2)] == ["/cell/Gemm@0", "/cell/Gemm@1"]
    debugger.clear(point)
    assert debugger.resume().finished


def test_a_breakpoint_by_scope_stops_once_on_entering():
    debugger = onnxscope.Debugger(export_path("gpt2"), export_inputs("gpt2"))
    debugger.break_at(scope="transformer.h.1")

    assert debugger.resume().node.scope[:2] == ("transformer", "h.1")
    assert debugger.resume().finished


@pytest.mark.parametrize(("when", "node"), [("nan", "b"), (lambda y: y.min() < 0, "a")])
def test_a_condition_stops_after_the_first_node_that_meets_it(when, node):
    debugger = onnxscope.Debugger(LOG, X)
    debugger.break_at(when=when)

    assert (debugger.resume().node.id, debugger.has_run) == (node, True)
    assert "y" not in debugger.run


def test_an_override_recomputes_up_to_where_it_stands():
    debugger = onnxscope.Debugger(LOG, X).run_to("c")
    before = debugger.run

    debugger.override("t", [1, 1])

    assert (debugger.node.id, debugger["u"].tolist()) == ("c", [0, 0])
    assert np.isnan(before["u"][1])
    assert debugger.resume()["y"].tolist() == [0, 0]


def test_it_stops_at_a_failure_and_an_override_gets_past_it():
    debugger = onnxscope.Debugger(*case_files("bad_id_in_a_loop")).resume()
    node = debugger.node
    assert (debugger.address.iterations, debugger.failure.node) == ((4,), node)

    debugger.override(node.inputs[1], [0, 0])

    assert (debugger.node, debugger.has_run, debugger.failure) == (node, False, None)
    assert debugger.resume()["logits"].shape == (2, 3)


@pytest.mark.parametrize(
    "where", [{"node": "nope"}, {"op": "Nope"}, {"scope": "nope"}, {"when": "nope"}, {}]
)
def test_a_breakpoint_that_could_never_be_met_is_refused(where):
    with pytest.raises(onnxscope.OnnxscopeError):
        onnxscope.Debugger(LOG, X).break_at(**where)


def test_a_breakpoint_on_the_first_node_stops_there():
    debugger = onnxscope.Debugger(LOG, X)
    debugger.break_at("a")

    assert debugger.resume().node.id == "a"
    assert debugger.resume().finished


def test_run_to_goes_back_to_a_node_that_has_run_and_restart_keeps_the_breakpoints():
    debugger = onnxscope.Debugger(LOG, X).resume()
    debugger.break_at("b")

    assert debugger.run_to("c").node.id == "c" and list(debugger.run) == ["x", "t", "u"]
    assert debugger.restart().node.id == "a" and list(debugger.run) == ["x"]
    assert debugger.resume().node.id == "b"
    np.testing.assert_equal(debugger.resume().run.outputs, plain_run(LOG, X))


def test_in_a_loop_a_bare_id_is_the_next_iteration_and_an_address_may_be_an_earlier_one():
    debugger = loop_debugger().run_to("/Loop").step_into()
    id = debugger.node.id

    assert str(debugger.run_to(id).run_to(id).address) == f"{id}@2"
    assert str(debugger.run_to(f"{id}@1").address) == f"{id}@1"
    assert str(debugger.resume().run_to(id).address) == f"{id}@0"


def test_undoing_one_override_keeps_the_others():
    debugger = onnxscope.Debugger(LOG, X).override("x", [-2, -3]).resume().override("t", [1, 1])
    assert debugger["y"].tolist() == [0, 0]

    debugger.undo_override("t")

    assert debugger.finished and debugger.run.overridden == ("x",)
    np.testing.assert_allclose(debugger["y"], np.log([2, 3]), rtol=1e-6)
    with pytest.raises(onnxscope.OnnxscopeError, match="not overridden"):
        debugger.undo_override("t")


def test_finishing_without_an_output_says_so():
    debugger = onnxscope.Debugger(
        export_path("bert_swapped_inputs"), export_inputs("bert_swapped_inputs")
    )
    debugger.resume().resume()

    assert debugger.finished and debugger.missing_outputs
    assert f"finished, with no value for {debugger.missing_outputs[0]}" in str(debugger)
