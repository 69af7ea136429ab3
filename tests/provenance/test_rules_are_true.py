"""Changing the element that a trace names moves the result. onnxruntime is the judge."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope
from onnxscope.provenance.steps import element_rules
from tests.provenance.samples import MS, SAMPLES
from tests.support.findings import only_finding
from tests.support.models import parse

TRACES_PER_OUTPUT = 6
# These give sizes or positions, or take sequences. test_trace.py has them.
NOT_FROM_A_TENSORS_ELEMENT = re.compile(
    r"Sequence$|^Sequence|^Optional|^Arg|Range|^(NonZero|Shape|Size)$"
)
# The CPU has no kernel for these in the opset used here, or they share a sampled op's rule.
UNSAMPLED = {
    *(
        "Scatter",
        "Upsample",
        "Swish",
        "TreeEnsemble",
        "TreeEnsembleClassifier",
        "QEmbedLayerNormalization",
    ),
    *("BiasSplitGelu", "GroupNorm", "SkipGroupNorm", "DynamicQuantizeLSTM", "MatMulBnb4"),
}


def built(call, operands, outputs=1, *, seed=0):
    """A model of one node, and its feeds. Stored operands may be fed too."""
    rng = np.random.default_rng(seed)
    names = ["" if operand is None else f"x{at}" for at, operand in enumerate(operands)]
    results = ", ".join(f"y{at}" for at in range(outputs))
    text = f"() => ({results}) {{ {results} = {call}({', '.join(names)}) }}"
    model = parse(
        text,
        opset=23 if re.match("RMS|Rotary|Attention", call) else 21,
        domains=[MS[:-1], "ai.onnx.ml"],
    )
    model.opset_import[2].version = 3
    feeds = {}
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, tuple):
            feeds[name] = rng.normal(size=operand).astype("float32")
        elif name:
            feeds[name] = np.asarray(operand(rng) if callable(operand) else operand)
    for name, array in feeds.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    return model, feeds


def other_values(value):
    if value.dtype == bool:
        return [~value]
    if value.dtype.kind in "iu":
        return [value ^ value.dtype.type(bits) for bits in (1, 0x11, 0x7F, 0x80)]
    # A NaN would show through a weight of zero, so it is only for the ops that look for one.
    return [value + change for change in (0.05, 1, -1, 100, -100)]


def moves(session, feeds, source, output, index):
    before = session.run([output], feeds)[0][index]
    tests_for_nan = session.get_modelmeta().description.startswith("Is")
    for value in (
        [np.nan, np.inf] if tests_for_nan else other_values(feeds[source.name][source.index])
    ):
        changed = feeds[source.name].copy()
        changed[source.index] = value
        if session.run([output], {**feeds, source.name: changed})[0][index] != before:
            return True
    return False


@pytest.mark.parametrize("sample", SAMPLES, ids=[sample[0] for sample in SAMPLES])
def test_changing_the_element_that_a_trace_names_moves_the_result(sample):
    if sample[0] in UNSAMPLED:
        pytest.skip("onnxruntime has no kernel for it")
    model, feeds = built(*sample)
    model.doc_string = sample[0]
    session, run = (
        onnxruntime.InferenceSession(model.SerializeToString()),
        onnxscope.run(model, feeds),
    )
    assert run.failure is None
    rng, followed = np.random.default_rng(1), 0

    for output, array in run.outputs.items():
        for flat in rng.permutation(array.size)[:TRACES_PER_OUTPUT]:
            index = np.unravel_index(flat, array.shape)
            source = onnxscope.trace(run, output, index).source
            if source.kind == "input":
                followed += 1
                assert moves(session, feeds, source, output, index), (output, index, source)

    assert followed


def test_every_rule_has_a_sample():
    sampled = {re.match(r"[\w.]+", sample[0])[0] for sample in SAMPLES}
    missing = {op for domain, op in element_rules if f"{domain}.{op}".lstrip(".") not in sampled}

    assert {
        op
        for op in missing - UNSAMPLED
        if not NOT_FROM_A_TENSORS_ELEMENT.search(op) and not op.endswith("Attention")
    } == set()


def resize(coordinates):
    call = f'Resize<mode="linear", coordinate_transformation_mode="{coordinates}">'
    return call, [np.float32([0, 0.8, 1, 1]), None, np.array([1, 3])]


@pytest.mark.parametrize(
    ("call", "others", "x", "at", "source"),
    [
        ("GlobalMaxPool", [], [[[-100, 3, 1]]], (0, 0, 0), (0, 0, 1)),
        ("ReduceLogSumExp", [], [-1e4, 3, 1], (0,), (1,)),
        ("Conv", [np.float32([[[0, 0, 5]]])], [[[100, 1, 2]]], (0, 0, 0), (0, 0, 2)),
        (*resize("align_corners"), [range(12)], (0, 0), (0, 0)),
        (*resize("asymmetric"), [range(12)], (0, 1), (0, 4)),
        (*resize("tf_crop_and_resize"), [range(11)], (0, 0), (0, 8)),
    ],
)
def test_a_trace_names_the_element_that_had_most_part_in_the_result(call, others, x, at, source):
    stored = {f"w{place}": other for place, other in enumerate(others) if other is not None}
    names = ["x", *("" if other is None else f"w{place}" for place, other in enumerate(others))]
    x = np.float32(x)
    model = parse(f"(float{list(x.shape)} x) => (y) {{ y = {call}({', '.join(names)}) }}", **stored)

    assert onnxscope.trace(onnxscope.run(model, {"x": x}), "y", at).source.index == source


@pytest.mark.parametrize(
    "call",
    [
        'Resize<mode="linear">(t, , scales)',
        'Resize<mode="cubic">(t, , scales)',
        "ConvTranspose<strides=[2,2]>(t, w)",
        "Attention(t, t, t)",
        'Einsum<equation="bhqd,bhkd->bhqk">(t, t)',
    ],
)
def test_a_nan_is_followed_to_the_element_that_made_it(call):
    text = f"(float[1,1,8,8] x) => (y) {{ [log] t = Log(x) y = {call} }}"
    model = parse(
        text, opset=23, scales=np.float32([1, 1, 2, 2]), w=np.ones((1, 1, 3, 3), "float32")
    )
    x = np.full((1, 1, 8, 8), 2, "float32")
    x[0, 0, 4, 4] = -1

    finding = only_finding(model, {"x": x})

    assert (finding.node, finding.sources[0].index) == ("log", (0, 0, 4, 4))
