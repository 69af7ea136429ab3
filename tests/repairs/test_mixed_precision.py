import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnxscope
from onnxscope.comparison import compare
from onnxscope.graph.io.writing import to_proto
from onnxscope.repairs.mixed_precision.splice_points import SplicePoints
from tests.comparison import conversions
from tests.comparison.faults import copy_of
from tests.repairs.converters import half_without, named, snr_db
from tests.support import downloads
from tests.support.commands import onnxscope_json
from tests.support.models import export_inputs, export_path, parse

CONVERSIONS = {
    "dynamic": conversions.dynamic_int8,
    "qdq": conversions.static_int8,
    "per channel": conversions.per_channel_int8,
    "operators": conversions.operator_int8,
    "float16": conversions.float16,
    "float16 ends": lambda model, feeds: conversions.float16(model, keep_io_types=False),
}


def perceptron():
    """Only `spiky` has an outlier, in a column that nothing reads. It ruins the others' scale."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=(64, 64)).astype("float32") / 8 for name in "abcdef"}
    weights["c"][0, 0], weights["d"][0] = 40, 0
    text = """(float[N, 64] x) => (float[N, 64] y) {
        first = MatMul(x, a) bent = Relu(first) second = Gemm(bent, b, bias) soft = Tanh(second)
        spiky = MatMul(soft, c) flat = Tanh(spiky) fourth = MatMul(flat, d) fifth = MatMul(fourth, e)
        y = MatMul(fifth, f) }"""
    model = named(parse(text, bias=np.ones(64, "float32"), **weights))
    return model, {"x": rng.normal(size=(32, 64)).astype("float32")}


def example(name):
    return (
        perceptron()
        if name == "perceptron"
        else (onnx.load(export_path(name)), export_inputs(name))
    )


def test_the_node_that_does_the_harm_is_restored_first():
    model, feeds = perceptron()
    narrow = conversions.dynamic_int8(model)

    mixed = onnxscope.fix(narrow, feeds, reference=model, snr=snr_db(narrow, model, feeds) + 10)

    assert mixed.nodes == ("spiky",)
    assert mixed.keyword == "nodes_to_exclude"
    ops = [node.op_type for node in mixed.graph.nodes]
    assert (ops.count("MatMul"), ops.count("MatMulInteger")) == (1, 5)


@pytest.mark.parametrize(
    ("name", "conversion"),
    [
        *(("perceptron", conversion) for conversion in CONVERSIONS),
        *(("unet", conversion) for conversion in ("dynamic", "qdq", "float16")),
        *(("transformer_encoder", conversion) for conversion in ("dynamic", "qdq", "float16")),
        ("lstm", "dynamic"),
    ],
)
def test_the_saved_model_reaches_the_snr_and_keeps_narrow_parts(name, conversion, tmp_path):
    model, feeds = example(name)
    narrow = CONVERSIONS[conversion](model, feeds)
    target = snr_db(narrow, model, feeds) + (0.5 if conversion == "float16 ends" else 3)

    mixed = onnxscope.fix(narrow, feeds, reference=model, snr=target)

    assert mixed.ok, mixed.summary
    saved = onnx.load(path := mixed.save(tmp_path / "mixed.onnx"))
    onnx.checker.check_model(saved, full_check=True)
    assert target <= snr_db(saved, model, feeds) < 110
    assert snr_db(saved, model, feeds, optimize=False) >= target
    assert mixed.stages[-1].bytes == pytest.approx(path.stat().st_size, rel=0.01)
    assert (saved.graph.input, saved.graph.output) == (narrow.graph.input, narrow.graph.output)


@pytest.mark.parametrize("conversion", ["dynamic", "qdq", "operators", "float16"])
@pytest.mark.parametrize("name", ["perceptron", "unet"])
def test_restoring_everything_gives_the_reference_and_nothing_the_model(name, conversion):
    model, feeds = example(name)
    narrow = CONVERSIONS[conversion](model, feeds)

    splice_points = SplicePoints(compare(narrow, model, feeds, blame=False))

    assert (
        snr_db(
            to_proto(splice_points.mixed(splice_points.restorable)), model, feeds, optimize=False
        )
        > 120
    )
    assert snr_db(to_proto(splice_points.mixed(())), narrow, feeds, optimize=False) > 120


@pytest.mark.parametrize("conversion", ["dynamic", "qdq", "float16"])
@pytest.mark.parametrize("gain", [6, 22])
def test_the_list_gives_the_same_accuracy_in_onnxruntimes_own_tools(conversion, gain, tmp_path):
    model, feeds = perceptron()
    narrow = CONVERSIONS[conversion](model, feeds)

    mixed = onnxscope.fix(narrow, feeds, reference=model, snr=snr_db(narrow, model, feeds) + gain)

    argument = {mixed.keyword: mixed.to_dict()[mixed.keyword]}
    if conversion == "dynamic":
        logging.disable(logging.WARNING)
        quantization.quantize_dynamic(perceptron()[0], tmp_path / "again.onnx", **argument)
        logging.disable(logging.NOTSET)
        again = onnx.load(tmp_path / "again.onnx")
    elif conversion == "qdq":
        again = conversions.static_int8(model, feeds, **argument)
    else:
        again = half_without(model, **argument)
    assert snr_db(again, model, feeds) >= min(mixed.snr_db, 100) - 1.5


def test_an_overflow_is_restored_with_its_readers():
    text = """(float[N, 8] x) => (float[N, 8] y) {
        h = MatMul(x, w) square = Mul(h, h) mean = ReduceMean(square) size = Sqrt(mean) y = Div(h, size) }"""
    model = named(parse(text, w=np.eye(8, dtype="float32") * 100))
    feeds = {"x": np.arange(16, dtype="float32").reshape(2, 8)}
    # Only between blocked nodes does onnxruntime's CPU provider really narrow a value.
    narrow = convert_float_to_float16(
        copy_of(model), keep_io_types=True, node_block_list=["mean", "size"]
    )
    assert snr_db(narrow, model, feeds) < 10

    mixed = onnxscope.fix(narrow, feeds, reference=model, snr=40)

    assert snr_db(to_proto(mixed.graph), model, feeds) > 40
    assert "square" in mixed.nodes
    assert "h" not in mixed.nodes


def test_a_loop_is_restored_whole_with_what_its_body_reads():
    model, feeds = example("scripted_loop")

    mixed = onnxscope.fix(conversions.float16(model), feeds, reference=model, snr=90)

    assert "/Loop" in mixed.nodes
    assert snr_db(to_proto(mixed.graph), model, export_inputs("scripted_loop", "inputs2")) > 90


def test_a_model_that_is_good_enough_is_left_as_it_is():
    model, feeds = perceptron()

    mixed = onnxscope.fix(conversions.float16(model), feeds, reference=model, snr=20)

    assert (mixed.ok, mixed.nodes, mixed.graph) == (True, (), mixed.original)


def test_a_target_out_of_reach_writes_nothing(tmp_path):
    model, feeds = perceptron()
    narrow = conversions.float16(model, keep_io_types=False)  # Its output itself is float16.

    mixed = onnxscope.fix(narrow, feeds, reference=model, snr=100)

    assert not mixed.ok
    with pytest.raises(onnxscope.OnnxscopeError, match="100 dB cannot be reached"):
        mixed.save(tmp_path / "mixed.onnx")


def test_wrong_arguments_are_named():
    model, feeds = perceptron()
    narrow = conversions.dynamic_int8(model)

    for message, subject, arguments in [
        ("narrower model first", model, {"reference": narrow, "snr": 30}),
        ("go together", narrow, {"snr": 30}),
        ("number of decibels", narrow, {"reference": model, "snr": float("nan")}),
        ("one or the other", narrow, {"reference": model, "snr": 30, "fp16": True}),
        ("other inputs or outputs", narrow, {"reference": export_path("gpt2"), "snr": 30}),
    ]:
        with pytest.raises(onnxscope.OnnxscopeError, match=message):
            onnxscope.fix(subject, feeds, **arguments)


def test_the_plot_shows_each_measured_model():
    model, feeds = perceptron()
    mixed = onnxscope.fix(conversions.dynamic_int8(model), feeds, reference=model, snr=36)

    [line] = mixed.plot().data

    assert len(line.x) > 2
    assert list(line.y) == [stage.snr_db for stage in mixed.stages]
    assert list(line.x) == sorted(stage.bytes / 1e3 for stage in mixed.stages)


def test_the_command_writes_the_model_and_the_plot(tmp_path):
    model, feeds = perceptron()
    onnx.save(model, tmp_path / "fp32.onnx")
    onnx.save(conversions.dynamic_int8(model), tmp_path / "int8.onnx")
    np.savez(tmp_path / "x.npz", **feeds)
    words = ["fix", "int8.onnx", "x.npz", "--reference", "fp32.onnx", "--snr", 25]

    status, report = onnxscope_json(*words, "-o", "out.onnx", "--plot", "p.html", cwd=tmp_path)

    assert (status, report["nodes_to_exclude"]) == (0, ["spiky"])
    assert snr_db(onnx.load(tmp_path / report["output"]), model, feeds) >= 25
    assert "accuracy against size" in (tmp_path / "p.html").read_text(encoding="utf-8")
    assert onnxscope_json(*words, "-o", "fp32.onnx", cwd=tmp_path)[0] == 2
    assert onnx.load(tmp_path / "fp32.onnx") == model


@pytest.mark.network
def test_minilm_gains_on_other_inputs_at_under_half_the_size(tmp_path):
    narrow, full = map(downloads.full_size_path, ("minilm_int8", "minilm"))
    seen, unseen = (downloads.full_size_inputs("minilm", which) for which in ("inputs", "inputs2"))

    path = onnxscope.fix(narrow, seen, reference=full, snr=23).save(tmp_path / "mixed.onnx")

    assert snr_db(path, full, unseen) >= snr_db(narrow, full, unseen) + 8
    assert path.stat().st_size < full.stat().st_size / 2


def test_the_list_has_a_lookup_that_reads_only_constants():
    text = """(float[8, 64] x) => (float[8, 64] y) {
        fixed = Gather(table, positions) y = Add(x, fixed) }"""
    table = np.random.default_rng(0).normal(size=(8, 64)).astype("float32")
    model, feeds = named(parse(text, table=table, positions=np.arange(8))), {"x": table[::-1]}

    mixed = onnxscope.fix(conversions.dynamic_int8(model), feeds, reference=model, snr=90)

    assert "fixed" in mixed.nodes


def test_a_cast_that_does_nothing_is_not_restored():
    """onnxruntime's optimizer breaks a graph that has one beside a Cast to float16."""
    text = "(float[N, 4] x) => (float[N, 4] y) { a = Exp(x) b = Cast<to = 1>(a) y = Log(b) }"
    model, feeds = named(parse(text)), {"x": np.float32([[0.1, 0.2, 0.3, 0.7]])}

    splice_points = SplicePoints(compare(half_without(model, []), model, feeds, blame=False))

    assert [node.op_type for node in splice_points.mixed(splice_points.restorable).nodes].count(
        "Cast"
    ) == 0
