import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxscope
from onnxscope.graph.io.writing import to_proto
from tests.comparison import conversions
from tests.repairs.converters import half_without, named, snr_db
from tests.support.commands import onnxscope_json
from tests.support.models import export_inputs, export_path, parse, plain_run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = {"x": np.float32([[1, 2, 3], [4, 5, 6]])}


def log_sum_exp():
    text = """(float[N, 3] x) => (float[1, 1] y) {
        scaled = Mul(x, two) raised = Exp(scaled) total = ReduceSum(raised)
        back = Log(total) y = Neg(back) }"""
    return named(parse(text, two=np.float32(2)))


def in_true_float16(model, feeds):
    """onnxruntime's CPU provider computes float16 chains in float32. The evaluator does not."""
    return ReferenceEvaluator(model).run(None, feeds)[0]


def test_a_real_conversion_is_finite_with_the_list_and_not_without():
    model = log_sum_exp()

    found = onnxscope.fix(model, X, fp16=True)

    assert [(o.tensor, o.elements) for o in found.overflows] == [("raised", 1), ("total", 1)]
    assert found.overflows[0].value == pytest.approx(np.exp(12))
    assert found.nodes == ("raised", "total", "back")
    assert np.isinf(in_true_float16(half_without(model, []), X)).all()
    for converted in (half_without(model, found.nodes), to_proto(found.graph)):
        assert in_true_float16(converted, X) == pytest.approx(-12.145, abs=0.01)
        assert plain_run(converted, X)["y"] == pytest.approx(-12.145, abs=0.01)


def test_the_list_holds_across_the_casts_that_a_traced_rms_norm_has():
    text = """(float[N, 3] x) => (float[N, 3] y) { raised = Exp(x) big = Mul(raised, raised)
        same = Cast<to = 1>(big) back = Log(same) y = Neg(back) }"""
    model = named(parse(text))

    found = onnxscope.fix(model, X, fp16=True)

    for converted in (half_without(model, found.nodes), to_proto(found.graph)):
        assert in_true_float16(converted, X) == pytest.approx(-2 * X["x"], abs=0.02)


def test_onnxruntime_itself_overflows_without_the_list():
    model = named(parse("(float[N, 3] x) => (float[N, 3] y) { a = Add(x, x) y = Exp(a) }"))

    found = onnxscope.fix(model, X, fp16=True)

    whole = conversions.float16(model, keep_io_types=False)
    assert not np.isfinite(plain_run(whole, {"x": X["x"].astype("float16")})["y"]).all()
    assert snr_db(half_without(model, found.nodes), model, X) > 60
    assert snr_db(to_proto(found.graph), model, X) > 60


def test_a_tensor_close_to_the_limit_is_blocked_but_is_no_overflow():
    found = onnxscope.fix(log_sum_exp(), {"x": X["x"] - 0.7}, fp16=True)

    assert (found.overflows, found.nodes) == ((), ("raised", "total", "back"))
    assert "factor of 2" in str(found)


def test_constants_are_listed_and_keep_all_their_readers_in_float():
    text = """(float[N, 3] x) => (float[N, 3] y) { inline = Constant<value = float {200000}>()
        a = Div(x, big) b = Mul(a, inline) c = Div(b, big) y = Mul(c, small) }"""
    model = named(parse(text, big=np.float32(-1e5), small=np.float32(1e3)))

    found = onnxscope.fix(model, X, fp16=True)

    assert {(o.tensor, o.kind) for o in found.overflows} == {
        ("big", "constant"),
        ("inline", "constant"),
    }
    assert found.nodes == ("inline", "a", "b", "c")
    assert snr_db(half_without(model, []), model, X) < 15  # The converter clamps them, silently.
    assert snr_db(half_without(model, found.nodes), model, X) > 50


def test_an_overflow_in_a_body_blocks_the_node_around_it():
    text = """(float[N, 3] x) => (float[N, 3] y) { twice = Add(x, x)
        y = If(flag) <then_branch = a () => (float[N, 3] p) { e = Exp(twice) p = Log(e) },
                      else_branch = b () => (float[N, 3] q) { q = Neg(twice) }> }"""
    model = named(parse(text, flag=True))

    found = onnxscope.fix(model, X, fp16=True)

    assert [overflow.tensor for overflow in found.overflows] == ["e"]
    assert "y" in found.nodes
    assert snr_db(to_proto(found.graph), model, X) > 50


def test_unnamed_nodes_are_kept_in_float_and_the_list_says_that_it_lacks_them():
    model = log_sum_exp()
    for node in model.graph.node:
        node.name = ""

    found = onnxscope.fix(model, X, fp16=True)

    assert np.isfinite(in_true_float16(to_proto(found.graph), X)).all()
    assert "3 nodes without a name" in str(found)


def test_a_divisor_that_would_underflow_to_zero_is_kept_in_float():
    text = """(float[N, 3] x) => (float[N, 3] y) {
        square = Mul(x, x) total = ReduceSum(square) size = Sqrt(total) y = Div(x, size) }"""
    model, feeds = named(parse(text)), {"x": X["x"] * 1e-5}

    found = onnxscope.fix(model, feeds, fp16=True)

    assert [one.tensor for one in found.underflows] == ["square", "total"]
    assert not np.isfinite(in_true_float16(half_without(model, []), feeds)).any()
    assert np.isfinite(in_true_float16(half_without(model, found.nodes), feeds)).all()


def test_a_conversion_that_is_still_not_finite_is_not_offered():
    # The two terms differ by less than float16 can tell.
    text = (
        "(float[N, 3] x) => (float[N, 3] y) { gap = Sub(a, b) part = Mul(x, gap) y = Div(x, part) }"
    )

    found = onnxscope.fix(parse(text, a=np.float32(1000.1), b=np.float32(1000)), X, fp16=True)

    assert (found.ok, found.graph) == (False, None)
    assert "is still not finite" in found.summary


def test_a_model_that_the_optimizer_crashes_on_does_not_take_python_down():
    found = onnxscope.fix(export_path("lstm"), export_inputs("lstm"), fp16=True)

    assert found.ok == found.verified
    assert found.ok or "optimizations off" in found.summary


@pytest.mark.parametrize("name", ["gpt2", "bert_unbound_dim", "unet", "llama_dynamo"])
def test_real_exports_convert_to_a_model_that_agrees(name):
    found = onnxscope.fix(export_path(name), export_inputs(name), fp16=True)

    assert found.ok, found.summary
    assert snr_db(to_proto(found.graph), export_path(name), export_inputs(name, "inputs2")) > 40


def test_a_model_that_is_already_converted_is_refused():
    with pytest.raises(onnxscope.OnnxscopeError, match="float16 already"):
        onnxscope.fix(conversions.float16(log_sum_exp()), X, fp16=True)


def test_the_command_lists_and_writes(tmp_path):
    onnx.save(log_sum_exp(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **X)

    status, report = onnxscope_json(
        "fix", "m.onnx", "x.npz", "--fp16", "-o", "h.onnx", cwd=tmp_path
    )

    assert (status, report["node_block_list"]) == (0, ["raised", "total", "back"])
    onnx.checker.check_model(tmp_path / "h.onnx", full_check=True)
