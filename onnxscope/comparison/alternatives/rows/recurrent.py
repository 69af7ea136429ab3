"""The equations of LSTM, GRU and RNN: their activations, their gates' order, and their biases."""

from collections.abc import Iterator

import numpy as np

from onnxscope.comparison.alternatives.table import Option, Site, option, row
from onnxscope.graph.analysis import RECURRENT_OPS
from onnxscope.phrases import phrase, public

_W, _R, _B = 1, 2, 3
# Keras's hard sigmoid has a slope of 0.2 before version 3, and of 1/6 from then on.
_GATES = (("Sigmoid", None), ("HardSigmoid", 0.2), ("HardSigmoid", 1 / 6), ("Relu", None))
_CELLS = ("Tanh", "Relu", "Sigmoid")
# ONNX's order, a framework's order, and where each of ONNX's gates lies in the latter.
_GATE_ORDERS = {
    "LSTM": (
        ("iofc", "ifco, as in PyTorch and Keras", (0, 3, 1, 2)),
        ("iofc", "icfo, as in TensorFlow's cells", (0, 3, 2, 1)),
    ),
    "GRU": (("zrh", "rzh, as in PyTorch", (1, 0, 2)),),
}
_FORGET_GATE = 2


@row("GRU")
def reset_gate(site: Site) -> Iterator[Option]:
    own = int(bool(site.attributes["linear_before_reset"]))
    when = ("before", "after")
    cause = phrase(
        "with linear_before_reset={own} it applies the reset gate {ours} the hidden state's linear "
        "step, and the reference {theirs} it. PyTorch, cuDNN and Keras's reset_after need 1",
        own=public(own),
        ours=public(when[own]),
        theirs=public(when[1 - own]),
    )
    advice = phrase("set linear_before_reset={meant}", meant=public(1 - own))
    yield option(1 - own, cause, advice, attributes={"linear_before_reset": 1 - own})


@row(RECURRENT_OPS)
def recurrent_activations(site: Site) -> Iterator[Option]:
    op, directions = site.node.op_type, _weight_shape(site)[0]

    def listed(gate: str, cell: str) -> list[str]:
        return {"LSTM": [gate, cell, cell], "GRU": [gate, cell], "RNN": [cell]}[op]

    default = listed("Sigmoid", "Tanh")
    own = list(site.node.attribute("activations") or default)[: len(default)]
    for gate, slope in _GATES[: 1 if op == "RNN" else None]:
        for cell in _CELLS:
            meant = listed(gate, cell)
            if meant == own and slope is None:
                continue
            words = ", ".join(meant) + (f", with alpha {slope:.3g}" if slope else "")
            cause = phrase(
                "its activations are {own}, and the reference's are {meant}",
                own=public(", ".join(own)),
                meant=public(words),
            )
            attributes = {
                "activations": meant * directions,
                "activation_alpha": [slope] * directions if slope else None,
                "activation_beta": [0.5] * directions if slope else None,
            }
            advice = phrase("set its activations to {meant}", meant=public(words))
            yield option(words, cause, advice, attributes=attributes)


@row(RECURRENT_OPS)
def recurrent_bias(site: Site) -> Iterator[Option]:
    """B holds two biases, which are added. Keras and TensorFlow have only one."""
    if not site.node.input(_B):
        return
    bias = site.value(site.node.inputs[_B])
    half = bias.shape[1] // 2
    if bias.any() and np.array_equal(bias[:, :half], bias[:, half:]):
        cause = phrase("both halves of its B hold the same bias, so that bias is added twice")
        steps = [f"once = Mul(in{_B}, first_half)", site.itself(_B, "once")]
        constants = {"first_half": ([1] * half + [0] * half, site.dtype)}
        advice = phrase("set the second half of B, the recurrent bias, to 0")
        yield option("twice", cause, advice, steps=steps, constants=constants)
    if site.node.op_type == "LSTM":
        cause = phrase("the reference adds 1 to the forget gate, as TensorFlow's forget_bias does")
        steps = [f"raised = Add(in{_B}, forget_bias)", site.itself(_B, "raised")]
        ones = (np.arange(2 * half) // (half // 4) == _FORGET_GATE).astype(int).tolist()
        advice = phrase("add 1 to the forget gate's part of B")
        constants = {"forget_bias": (ones, site.dtype)}
        yield option("forget", cause, advice, steps=steps, constants=constants)


@row("GRU LSTM")
def gate_order(site: Site) -> Iterator[Option]:
    node, rows = site.node, _weight_shape(site)[1]
    for own, stored, places in _GATE_ORDERS[node.op_type]:
        order = np.arange(rows).reshape(len(places), -1)[list(places)].ravel()
        constants = {"order": (order.tolist(), "int64")}
        steps = [f"w = Gather<axis=1>(in{_W}, order)", f"r = Gather<axis=1>(in{_R}, order)"]
        operands = {_W: "w", _R: "r"}
        if node.input(_B):
            constants["both"] = [*order.tolist(), *(order + rows).tolist()], "int64"
            steps.append(f"b = Gather<axis=1>(in{_B}, both)")
            operands[_B] = "b"
        names = {"own": public(own), "stored": public(stored)}
        cause = phrase("it reads its gates as {own}, but they are stored as {stored}", **names)
        advice = phrase("put the gates of W, R and B in the order {own}", **names)
        steps.append(site.reading(operands))
        yield option(stored, cause, advice, steps=steps, constants=constants)


def _weight_shape(site: Site) -> tuple[int, ...]:
    return site.value(site.node.inputs[_W]).shape
