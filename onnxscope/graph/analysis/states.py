"""The state of a streaming model: inputs that are meant to be fed an earlier call's outputs."""

from collections.abc import Iterator

from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.analysis.input_uses import (
    converts,
    copy_returned,
    declared_shape,
    may_have_same_type,
)
from onnxscope.graph.analysis.ops import (
    CONVERSION_OPS,
    MOVE_OPS,
    RECURRENT_OPS,
    op_set,
    operand_role,
)
from onnxscope.graph.analysis.roles import words_of
from onnxscope.graph.analysis.traversal import downstream, final_uses

STATEFUL_OPS = RECURRENT_OPS | op_set(microsoft="DynamicQuantizeLSTM")
_KEEP_VALUES = MOVE_OPS | CONVERSION_OPS
# The operands initial_h and initial_c, and the outputs Y_h and Y_c.
_FINAL_STATES = {5: 1, 6: 2}
# These tell a state's input from its output, and nothing else.
_SIDES = {
    *("in", "input", "init", "initial", "old", "past", "prev", "previous"),
    *("out", "output", "final", "last", "n", "new", "next", "present", "updated"),
}
_STATE_WORDS = {
    *("buffer", "c", "cache", "cached", "carry", "cell", "context", "h", "hidden"),
    *("key", "kv", "mem", "memory", "state", "value"),
}
_SHORT_FORMS = {"hn": "h", "hx": "h", "ht": "h", "cn": "c", "cx": "c", "ct": "c", "states": "state"}


def states_of(graph: Graph) -> dict[str, str]:
    """Each input that holds state, with the output that continues it.

    A recurrent op's operands decide first. Names decide for cells that are made of plain ops.
    A window that slides over the chunks, as before a causal convolution, needs no name.

    >>> states_of(graph)
    {'h': 'hn', 'c': 'cn'}
    """
    pairs = {}
    for tensor in graph.inputs:
        found = next(recurrent_outputs(graph, tensor), None) or output_by_name(graph, tensor)
        if found := found or _slid_output(graph, tensor):
            pairs[tensor.id] = found
    return pairs


def _keeps_values(node: Node, position: int) -> bool:
    return node in _KEEP_VALUES and operand_role(node, position) == "data"


def recurrent_outputs(graph: Graph, tensor: Tensor) -> Iterator[str]:
    """The outputs that hold the final state of a recurrent op which starts from this input."""
    outputs = {output.id: output for output in graph.outputs}
    for node, position in final_uses(graph, tensor.id, _keeps_values):
        if node in STATEFUL_OPS and position in _FINAL_STATES:
            final = node.outputs[_FINAL_STATES[position] :][:1]
            reached = (outputs.get(id) for id in downstream(graph, final, _keeps_values))
            yield from (out.id for out in reached if out and may_have_same_type(tensor, out))


def _slid_output(graph: Graph, tensor: Tensor) -> str | None:
    """The one output that is this input with more behind it, cut to the same fixed size."""
    joins = [
        n
        for n, at in final_uses(graph, tensor.id, converts)
        if n.standard_op == "Concat" and not at
    ]
    shape = declared_shape(tensor)
    axes = (node.attribute("axis", len(shape)) for node in joins)
    if not any(-len(shape) <= axis < len(shape) and isinstance(shape[axis], int) for axis in axes):
        return None
    found, makers = copy_returned(graph, tensor)
    return found if any(node.standard_op == "Slice" for node in makers) else None


def output_by_name(graph: Graph, tensor: Tensor) -> str | None:
    """`state` is followed by `stateN`, `h0` by `hn`, and `cache_1_in` by `new_cache_1`.

    The input may be another model's, as when one model makes the first state for the next.
    """
    stem = _stem(tensor.name)
    if not _STATE_WORDS.intersection(stem):
        return None
    fitting = [output for output in graph.outputs if may_have_same_type(tensor, output)]
    for wanted in (stem, stem[:-1] if stem[-1] == "0" else stem):
        if len(named := [output.id for output in fitting if _stem(output.name) == wanted]) == 1:
            return named[0]
    return None


def _stem(name: str) -> list[str]:
    words = words_of(name.replace("key_values", ""))
    return [_SHORT_FORMS.get(word, word) for word in words if word not in _SIDES]
