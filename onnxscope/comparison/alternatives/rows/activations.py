"""Softmax's axes, the causal mask of attention, and the forms of Gelu and other activations."""

import math
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from onnxscope.comparison.alternatives.table import Option, Site, option, row, with_attributes
from onnxscope.graph import is_float
from onnxscope.graph.analysis import CAST_OPS, LAYOUT_OPS, MATMUL_OPS, final_uses, op_set, upstream
from onnxscope.phrases import phrase, public

_SOFTMAX_HAS_ONE_AXIS = 13
_MOST_GELU_TENSORS = 12
_CARRIES_WEIGHTS = LAYOUT_OPS | CAST_OPS | op_set("Dropout Where")
_CAUSAL = phrase(
    "this attention has no causal mask, so each position sees later ones, and the reference's has one"
)
_ADD_MASK = phrase(
    "add the mask. If the code builds it only for more than one token, tracing took the other "
    "Python branch: export again with a longer example"
)
_ACTIVATIONS = {
    "Relu": ["out0 = Relu(in0)"],
    "Relu6": ["positive = Relu(in0)", "out0 = Min(positive, six)"],
    "SiLU": ["gate = Sigmoid(in0)", "out0 = Mul(in0, gate)"],
    "HardSwish": ["gate = HardSigmoid<alpha=0.16666667>(in0)", "out0 = Mul(in0, gate)"],
    "Gelu": [
        "scaled = Div(in0, root)",
        "curve = Erf(scaled)",
        "raised = Add(curve, one)",
        "gate = Mul(raised, half)",
        "out0 = Mul(in0, gate)",
    ],
}
_GELU_FORMS = {
    "exact": "exact, with erf",
    "tanh": "the tanh approximation",
    "sigmoid": "x * sigmoid(1.702 x)",
}


@row("Hardmax LogSoftmax Softmax")
def softmax_axes(site: Site) -> Iterator[Option]:
    rank = len(site.shape)
    own, flattens = site.attributes["axis"] % max(rank, 1), site.opset < _SOFTMAX_HAS_ONE_AXIS
    last = rank - 1
    for axis in dict.fromkeys((own, last, *range(rank))):
        names = {"axis": public(axis), "own": public(own), "opset": public(site.opset)}
        if axis == own == last or site.shape[axis] == 1:
            continue
        if not flattens and axis == own:
            cause = phrase(
                "at opset {opset} it normalizes axis {own} alone, and the reference all axes from "
                "{own} on together, as opsets before 13 did",
                **names,
            )
            steps = [f"flat = Flatten<axis={own}>(in0)", "rows = Self(flat)", "shape = Shape(in0)"]
            advice = phrase("flatten at axis {own} before it, and reshape after it", **names)
            yield option(
                "flat",
                cause,
                advice,
                attributes={"axis": 1},
                steps=[*steps, "out0 = Reshape(rows, shape)"],
            )
        elif not flattens or axis == last:
            yield from with_attributes(site, {"axis": axis}, {"axis": own})
        else:
            cause = phrase(
                "before opset 13 it normalizes all axes from {own} on together, and this model is "
                "at opset {opset}; the reference normalizes axis {axis} alone",
                **names,
            )
            advice = phrase(
                "export at opset 13 or later, or move axis {axis} to the end for it", **names
            )
            order = [{axis: last, last: axis}.get(at, at) for at in range(rank)]
            steps = [f"moved = Transpose<perm={order}>(in0)", "rows = Self(moved)"]
            steps.append(f"out0 = Transpose<perm={order}>(rows)")
            yield option(f"axis {axis}", cause, advice, attributes={"axis": last}, steps=steps)


@row("Softmax")
def causal_mask(site: Site) -> Iterator[Option]:
    node, shape = site.node, site.shape
    if (
        len(shape) < 2
        or not 1 < shape[-2] <= shape[-1]
        or site.attributes["axis"] % len(shape) != len(shape) - 1
    ):
        return
    uses = final_uses(node.graph, node.outputs[0], lambda user, _: user in _CARRIES_WEIGHTS)
    if not any(user in MATMUL_OPS or user.standard_op == "Einsum" for user, _ in uses):
        return
    if (
        site.address(node.outputs[0]) in site.run
        and not site.value(node.outputs[0])[..., 0, -1].any()
    ):
        return  # The first position cannot see the last, so there is a mask.
    # With a cache there are more keys than queries, and the queries are the last of them.
    steps = [
        "shape = Shape(in0)",
        "queries = Gather(shape, query_axis)",
        "keys = Gather(shape, key_axis)",
        "past = Sub(keys, queries)",
        "query_positions = Range(past, keys, one)",
        "key_positions = Range(zero, keys, one)",
        "query_column = Reshape(query_positions, column)",
        "is_later = Greater(key_positions, query_column)",
        "masked = Where(is_later, fill, in0)",
        "out0 = Self(masked)",
    ]
    integers = {"query_axis": -2, "key_axis": -1, "zero": 0, "one": 1, "column": [-1, 1]}
    constants = {name: (value, "int64") for name, value in integers.items()}
    fill = -65504.0 if site.dtype == "float16" else -3e38
    yield option(
        "causal",
        _CAUSAL,
        _ADD_MASK,
        steps=steps,
        constants=constants | {"fill": (fill, site.dtype)},
        opset=11,
    )


@row("Attention", op_set(microsoft="Attention MultiHeadAttention"))
def causal_attribute(site: Site) -> Iterator[Option]:
    name = "unidirectional" if site.node.domain else "is_causal"
    if site.node.attribute(name):
        yield from with_attributes(site, {name: 0})
    else:
        advice = phrase("set {attribute}=1", attribute=public(name))
        yield option("causal", _CAUSAL, advice, attributes={name: 1})


@row("Gelu", op_set(microsoft="FastGelu Gelu"))
def gelu_form(site: Site) -> Iterator[Option]:
    is_tanh = site.node.op_type == "FastGelu" or site.node.attribute("approximate") == "tanh"
    own, other = ("tanh", "exact") if is_tanh else ("exact", "tanh")
    if len(site.node.inputs) > 1:
        return
    if site.node.domain:
        steps = [f"out0 = com.microsoft.{'Gelu' if is_tanh else 'FastGelu'}(in0)"]
        yield _gelu(own, other, steps=steps)
    else:
        yield _gelu(own, other, attributes={"approximate": "none" if is_tanh else "tanh"})
    steps = ["scaled = Mul(in0, slope)", "gate = Sigmoid(scaled)", "out0 = Mul(in0, gate)"]
    yield _gelu(own, "sigmoid", steps=steps, constants={"slope": (1.702, site.dtype)})


@row("Erf")
def gelu_spelled_with_erf(site: Site) -> Iterator[Option]:
    """Gelu is x (1 + erf(u)) / 2 with u = x / sqrt(2), and its other forms put a tanh for the erf."""
    if not any(
        user.standard_op == "Add" for user in site.node.graph.consumers(site.node.outputs[0])
    ):
        return
    slope = 2 / math.sqrt(math.pi)
    steps = ["square = Mul(in0, in0)", "bent = Mul(square, cubic)", "factor = Add(bent, slope)"]
    steps += ["inner = Mul(in0, factor)", "out0 = Tanh(inner)"]
    constants = {"slope": (slope, site.dtype), "cubic": (slope * 2 * 0.044715, site.dtype)}
    yield _gelu("exact", "tanh", steps=steps, constants=constants)
    constants = {"slope": (1.702 / math.sqrt(2), site.dtype)}
    yield _gelu(
        "exact",
        "sigmoid",
        steps=["inner = Mul(in0, slope)", "out0 = Tanh(inner)"],
        constants=constants,
    )


@row("Tanh")
def gelu_spelled_with_tanh(site: Site) -> Iterator[Option]:
    """Exporters spell the polynomial in many ways, so its x is found by value."""
    graph, inner = site.node.graph, site.value(site.node.inputs[0])
    above = upstream(
        graph, site.node.inputs, lambda node, _: node.standard_op in ("Add", "Mul", "Pow")
    )
    for id in islice(above, 1, _MOST_GELU_TENSORS):
        at = site.address(id)
        if (
            at not in site.run
            or site.run.type(at).shape != inner.shape
            or not is_float(site.run.type(at).dtype)
        ):
            continue
        x = site.value(id).astype(np.float64)
        if np.allclose(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3), inner, rtol=1e-2, atol=1e-4):
            steps = ["inner = Mul(x, slope)", "out0 = Erf(inner)"]
            constants = {"slope": (math.sqrt(0.5), site.dtype)}
            yield _gelu("tanh", "exact", steps=steps, constants=constants, tensors={"x": id})
            return


@row("HardSigmoid LeakyRelu")
def default_slope(site: Site) -> Iterator[Option]:
    """Keras, TensorFlow, Darknet and PyTorch each have a default of their own."""
    own = float(f"{site.attributes['alpha']:.6g}")
    for slope in (0.2, 0.166667) if site.node.op_type == "HardSigmoid" else (0.01, 0.1, 0.2, 0.3):
        yield from with_attributes(site, {"alpha": slope}, {"alpha": own})


@row("Elu Gelu HardSwish LeakyRelu Relu", together=True)
def other_activation(site: Site) -> Iterator[Option]:
    """The model was built from another configuration, or its activation replaced for the export."""
    own = site.node.op_type
    numbers = {"six": 6, "one": 1, "half": 0.5, "root": math.sqrt(2)}
    for meant, steps in _ACTIVATIONS.items() if is_float(site.dtype) else ():
        if meant != own:
            names = {"own": public(own), "meant": public(meant)}
            cause = phrase("this activation is {own}, and the reference's is {meant}", **names)
            advice = phrase("use {meant} in place of {own}", **names)
            read = {word for step in steps for word in re.findall(r"\w+", step)}
            constants = {name: (n, site.dtype) for name, n in numbers.items() if name in read}
            yield option(f"{own} {meant}", cause, advice, steps=steps, constants=constants, opset=9)


def _gelu(own: str, meant: str, **rewrite: object) -> Option:
    forms = {"own": public(_GELU_FORMS[own]), "meant": public(_GELU_FORMS[meant])}
    cause = phrase("this Gelu is {own}, and the reference's is {meant}", **forms)
    return option(meant, cause, phrase("use the Gelu that is {meant}", **forms), **rewrite)
