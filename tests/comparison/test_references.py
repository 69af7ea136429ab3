"""Each kind of reference, the causes that it can show, and the result's forms."""

import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.errors import OnnxscopeError
from tests.comparison import conversions
from tests.comparison.faults import renamed
from tests.support.commands import onnxscope_command, onnxscope_json
from tests.support.models import FIXTURES, export_inputs, export_path, parse, plain_run

X = {"x": np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)}
WEIGHT = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)
ENCODER = export_path("transformer_encoder")
ENCODER_FILES = {
    name: FIXTURES / "models" / f"transformer_encoder.{name}.npz"
    for name in ("inputs", "expected_eval", "expected_train")
}


def layer(weight=WEIGHT, activation="LeakyRelu(h)"):
    body = f"[product] h = MatMul(x, w) [act] a = {activation} [out] y = Sigmoid(a)"
    return parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {body} }}", w=weight)


def one_changed():
    weight = WEIGHT.copy()
    weight[2, 1] = 9
    return weight


@pytest.mark.parametrize(
    ("model", "node", "cause"),
    [
        (layer(WEIGHT.T), "product", "w is the reference transposed with perm [1, 0]"),
        (layer(WEIGHT / 2), "product", "w is the reference scaled by 0.5"),
        (layer(one_changed()), "product", f"w[2, 1] is 9.0, not {WEIGHT[2, 1]:.7g}"),
        (
            layer(activation="LeakyRelu<alpha=0.5>(h)"),
            "act",
            "the attribute alpha is 0.5, not 0.01",
        ),
        (layer(activation="Tanh(h)"), "act", "the op is Tanh, not LeakyRelu"),
    ],
)
def test_what_changed_is_the_cause(model, node, cause):
    (finding,) = onnxscope.compare(model, renamed(layer()), X).findings
    assert (finding.node, finding.cause) == (node, cause)


def test_an_attribute_at_its_default_is_no_change():
    assert not onnxscope.compare(layer(activation="LeakyRelu<alpha=0.01>(h)"), layer(), X).changes


def test_a_change_that_these_inputs_hide_is_a_warning():
    diff = onnxscope.compare(layer(one_changed()), layer(), {"x": np.zeros((1, 4), np.float32)})
    assert diff.match
    assert [(f.severity, f.node) for f in diff.findings] == [("warning", "product")]


def test_a_narrower_dtype_does_not_hide_a_small_change_of_a_weight():
    rounded, changed = (conversions.float16(layer(WEIGHT * factor)) for factor in (1, 1.01))
    assert not onnxscope.compare(rounded, layer(), X).findings
    assert "w is the reference scaled by 1.01" in str(onnxscope.compare(changed, layer(), X))


def test_an_inserted_node_is_blamed():
    longer = layer(activation="LeakyRelu(h) [extra] b = Neg(a)")
    longer.graph.node[-1].input[0] = "b"
    diff = onnxscope.compare(longer, renamed(layer()), X)
    assert [blame.node for blame in diff.blame] == ["extra"]
    assert diff.findings[0].cause == "the result is the reference scaled by -1.0"
    assert [(change.kind, change.node) for change in diff.changes] == [("added", "extra")]


def test_a_fault_in_a_loop_is_blamed_on_the_inner_node_at_its_iteration():
    def counting(step):
        return parse(f"""(float[4] x, int64 n) => (float[4] y) {{
            [loop] y = Loop(n, "", x)
            <body = body (int64 i, bool go, float[4] h) => (bool on, float[4] next) {{
                on = Identity(go) limit = Constant<value_float={step}>()
                [double] twice = Add(h, h) [cap] next = Min(twice, limit)
            }}> }}""")

    feeds = {"x": np.ones(4, np.float32), "n": np.array(5)}
    diff = onnxscope.compare(counting(6.0), renamed(counting(99.0)), feeds)
    assert diff.first_divergence.tensor == "next@2"
    assert [blame.node for blame in diff.blame] == ["cap"]
    assert diff.findings[0].frames[0].node == "loop"


def test_expected_tensors_come_as_a_mapping_or_in_the_order_of_the_outputs():
    exact = plain_run(layer(), X, expose=True)
    for expected in (
        exact,
        {"y": exact["y"].tolist()},
        exact["y"],
        [exact["y"]],
        {"out": exact["y"]},
    ):
        assert onnxscope.compare(layer(), expected, X).match
    assert onnxscope.compare(layer(), {**X, **exact}).compared == 3
    diff = onnxscope.compare(layer(activation="Tanh(h)"), exact, X)
    assert [blame.node for blame in diff.blame] == ["act"]


def test_a_transposed_output_is_said_to_be():
    expected = {"y": plain_run(layer(), X)["y"].T}
    diff = onnxscope.compare(layer(), expected, X)
    assert diff.findings[0].cause == "the result is the reference transposed with perm [1, 0]"
    assert diff.unmatched == ("h", "a")


def test_nothing_compared_is_no_match_and_a_map_mends_that():
    expected = {"theirs": np.zeros(3, np.float32), "hidden": X["x"] @ WEIGHT + 1}
    diff = onnxscope.compare(layer(), expected, X)
    assert (diff.match, diff.compared, diff.unmatched_reference) == (False, 0, ("theirs", "hidden"))
    assert diff.findings[0].message == "nothing was compared"
    assert not onnxscope.compare(layer(), X, X).match
    mapped = onnxscope.compare(layer(), expected, X, mapping={"h": "hidden"})
    assert mapped.tensors["h"].paired_by == "map"
    assert mapped.findings[0].cause == "the result is the reference shifted by -1.0"


def test_outputs_only_lets_the_outputs_decide():
    expected = {**plain_run(layer(), X), "h": X["x"]}
    assert not onnxscope.compare(layer(), expected, X).match
    assert onnxscope.compare(layer(), expected, X, outputs_only=True).match


def test_runs_on_different_inputs_are_said_to_be():
    run = onnxscope.run(layer(), X)
    diff = onnxscope.compare(run, onnxscope.run(layer(), {"x": X["x"] + 1}))
    assert diff.findings[0].sources[0].name == "x"
    assert not diff.blame


def test_anything_with_a_run_is_a_reference_and_gives_the_inputs():
    holder = SimpleNamespace(run=onnxscope.run(layer(), X))
    assert onnxscope.compare(layer(WEIGHT.T), holder).blame[0].node == "product"


def test_a_failure_on_either_side_is_no_match():
    model, feeds = export_path("bert_swapped_inputs"), export_inputs("bert_swapped_inputs")
    diff = onnxscope.compare(model, model, feeds)
    assert not diff.match and diff.compared
    assert [f.message.split()[1] for f in diff.findings] == ["model", "reference"]


@pytest.mark.parametrize("name", ["lstm", "scripted_loop", "transformer_encoder"])
@pytest.mark.parametrize("reference", ["evaluator", "optimization=all", "provider=cpu"])
def test_a_model_matches_itself_run_another_way(name, reference):
    diff = onnxscope.compare(export_path(name), reference, export_inputs(name))
    assert diff.match and diff.compared > 10 and diff.outputs


@pytest.mark.parametrize("optimized", ["model", "reference"])
def test_the_optimizer_that_changes_a_result_is_named(optimized):
    # 1 / x * y becomes y / x, which is not the same once 1 / x has overflowed.
    model = parse(
        "(float[2] x, float[2] y) => (float[2] z) { r = Div(one, x) [product] p = Mul(r, y) z = Neg(p) }",
        one=np.float32(1),
    )
    feeds = {"x": np.array([1e-39, 2], np.float32), "y": np.array([1e-38, 3], np.float32)}
    if optimized == "model":
        diff = onnxscope.compare(model, "optimization=none", feeds, optimization="all")
    else:
        diff = onnxscope.compare(model, "optimization=all", feeds)
    assert (
        diff.findings[0].message
        == f"onnxruntime's optimization level basic changes the {optimized}'s outputs"
    )
    assert diff.findings[0].cause == "the optimizer DivMulFusion"
    assert diff.findings[0].fix.verified
    assert diff.blame[0].node == "product"


def test_a_comparison_stays_within_the_memory_budget():
    def chain(last):
        steps = " ".join(f"[n{at}] h{at + 1} = Sin(h{at})" for at in range(60))
        return parse(f"(float[N] h0) => (float[N] y) {{ {steps} [last] y = {last}(h60) }}")

    feeds = {"h0": np.linspace(0, 3, 250_000, dtype=np.float32)}
    tracemalloc.start()
    diff = onnxscope.compare(chain("Cos"), renamed(chain("Tan")), feeds, memory="16MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = [slot.peek() for run in (diff.run, diff.reference_run) for slot in run.slots.values()]
    assert sum(value.nbytes for value in held if value is not None) < 24e6  # Of 124 MB.
    assert peak < 16e6
    assert diff.compared == 61 and diff.blame[0].node == "last"


def test_it_is_rebuilt_from_its_json_without_the_reference():
    diff = onnxscope.compare(layer(one_changed()), layer(), X, effects=True)
    data = json.loads(json.dumps(diff.to_dict(), allow_nan=False))
    again = onnxscope.Comparison.from_dict(data, diff.run, {"y": diff.reference_slots["y"]})
    assert again.to_dict() == data and str(again) == str(diff)
    assert (again.blame, again.changes, again.tensors) == (diff.blame, diff.changes, diff.tensors)
    np.testing.assert_array_equal(again.error("y"), diff.run["y"] - plain_run(layer(), X)["y"])
    with pytest.raises(OnnxscopeError, match="left out"):
        again.values("h")


def test_the_report_stays_within_50_lines_however_much_is_wrong():
    def wide(op):
        outputs = ", ".join(f"float[4, 4] y{at}" for at in range(80))
        nodes = " ".join(f'["/m{at}/n"] y{at} = {op}(x)' for at in range(80))
        return parse(f"(float[4, 4] x) => ({outputs}) {{ {nodes} }}")

    diff = onnxscope.compare(wide("Sin"), wide("Cos"), X)
    assert len(diff.blame) == len(diff.modules) == 80
    assert len(str(diff).splitlines()) <= 50


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((layer(),), {}, "Give the inputs"),
        (("evalutor", X), {}, "none of evaluator"),
        (("absent.npz", X), {}, "not exist"),
        ((42, X), {}, "not this int"),
        (("optimization=most", X), {}, "optimization must be one of"),
        (("rows", {"x": X["x"][:1]}), {}, "one row"),
        ((layer(), X), {"mapping": {"h": "nope"}}, "The reference has no tensor 'nope'"),
        (({"y": X["x"]}, X), {"effects": True}, "Effects need"),
    ],
)
def test_bad_arguments_get_a_clear_error(arguments, options, message):
    with pytest.raises(OnnxscopeError, match=message):
        onnxscope.compare(layer(), *arguments, **options)


def test_the_command_exits_0_on_a_match_and_1_on_a_mismatch():
    files = ENCODER_FILES
    status, report = onnxscope_json("compare", ENCODER, files["expected_eval"], files["inputs"])
    assert (status, report["match"], report["compared"]) == (0, True, 1)
    assert report["first_divergence"] is None
    done = onnxscope_command("compare", ENCODER, files["expected_train"], files["inputs"])
    assert done.returncode == 1
    assert "224 of 224" in done.stdout and "dropout" not in done.stdout  # Nothing here shows it.


def test_the_commands_json_names_the_node(tmp_path):
    onnx.save(layer(WEIGHT.T), tmp_path / "a.onnx")
    onnx.save(renamed(layer()), tmp_path / "b.onnx")
    np.savez(tmp_path / "x.npz", **X)
    words = ("compare", "a.onnx", "b.onnx", "x.npz")
    status, report = onnxscope_json(*words, "--map", "h=t0", cwd=tmp_path)
    assert status == 1
    assert report["first_divergence"].items() >= {"node": "product", "tensor": "h"}.items()
    assert report["blame"][0]["own_snr_db"] == pytest.approx(report["tensors"]["h"]["snr_db"])
    assert (report["tensors"]["h"]["reference"], report["tensors"]["h"]["paired_by"]) == (
        "t0",
        "map",
    )
    status, report = onnxscope_json(*words[:-1], "--atol", "100", cwd=tmp_path)
    assert (status, report["generated_inputs"]) == (0, True)
    assert onnxscope_json(*words, "--map", "nothing.json", cwd=tmp_path)[0] == 2
