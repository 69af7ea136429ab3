"""The tensors that have become constant, and the model in which they are folded."""

import math
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from onnxscope.graph import Graph, Node, ValueType, is_float
from onnxscope.graph.analysis import DEQUANTIZE_OPS, MAYBE_RANDOM_OPS, QUANTIZE_OPS, constant_ids
from onnxscope.runtime import ExecutionError, Options, run_nodes
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.facts import MOST_VALUES, Facts
from onnxscope.shapes.wording import symbols_in
from onnxscope.transforms import rebuilt

# Folding more would store masks and tables that are cheaper to compute.
_MOST_ELEMENTS = 1 << 16
_FOLDED_DTYPES = ("bool", "int32", "int64", "float32", "float64")
_NEVER_FOLDED = MAYBE_RANDOM_OPS | QUANTIZE_OPS | DEQUANTIZE_OPS


def constant_tensors(analysis: Analysis) -> set[str]:
    """The ids of the tensors that an importer can fold, once dims are bound, and of initializers."""
    graph = analysis.graph
    known = {id for id, facts in analysis.facts.items() if facts.is_constant}
    unfolded = (n for n in graph.walk() if n.bodies or n.domain or n.standard_op == "Dropout")
    return constant_ids(graph, known, [id for node in unfolded for id in node.outputs])


def prepared_graph(analysis: Analysis) -> Graph:
    """Dims bound, constants folded, functions and decided branches inlined, every tensor declared.

    It is neither checked nor run.
    """
    declarations = {found: _declaration(found, analysis) for found in set(analysis.types.values())}
    types = {id: declarations[found] for id, found in analysis.types.items()}
    return rebuilt(analysis.graph, types, _folded(analysis), analysis.inference.branches)


def _declaration(found: ValueType, analysis: Analysis) -> ValueType:
    """Input dims keep the file's spelling. The others get no name, as tract refuses one."""

    def declared(dim: Any) -> Any:
        symbols = [analysis.symbols.get(name) for name in symbols_in(ValueType(shape=(dim,)))]
        if not all(symbol and symbol.origin == "input" for symbol in symbols):
            return None
        return (analysis.symbols[dim].declared or dim) if dim in analysis.symbols else dim

    if found.element:
        return replace(found, element=_declaration(found.element, analysis))
    return replace(found, shape=found.shape and tuple(map(declared, found.shape)))


def _folded(analysis: Analysis) -> dict[str, NDArray[Any]]:
    """Inference knows the short vectors. onnxruntime computes the rest, such as a long Range."""
    graph, values = analysis.graph, dict[str, NDArray[Any]]()

    def is_available(id: str) -> bool:
        tensor = graph.tensor(id).origin
        if tensor.stored is None:
            return tensor.id in values
        facts = analysis.facts[tensor.id]
        is_weight = is_float(facts.dtype) and _size(facts) > MOST_VALUES
        return _is_foldable(facts) and not is_weight

    for node in graph.walk():
        made = {id: analysis.facts.get(id, Facts()) for id in node.outputs if id}
        if node.is_constant or not made:
            continue
        if all(facts.is_constant for facts in made.values()):
            values.update((id, facts.numbers()) for id, facts in made.items())
        elif (
            not (node.domain or node.bodies or node in _NEVER_FOLDED)
            and all(map(_is_foldable, made.values()))
            and all(map(is_available, node.reads))
        ):
            values.update(_computed(node, values))
    return values


def _computed(node: Node, values: dict[str, NDArray[Any]]) -> dict[str, Any]:
    origins = {id: node.graph.tensor(id).origin for id in node.reads}
    given = {id: values[t.id] if t.id in values else t.value() for id, t in origins.items()}
    try:
        return run_nodes([node], given, Options(threads=1))
    except ExecutionError:
        return {}  # It stays in the model, to fail there in the open.


def _size(facts: Facts) -> float:
    is_static = facts.shape is not None and all(isinstance(dim, int) for dim in facts.shape)
    return math.prod(facts.shape) if is_static else math.inf  # type: ignore[arg-type]


def _is_foldable(facts: Facts) -> bool:
    return facts.dtype in _FOLDED_DTYPES and _size(facts) <= _MOST_ELEMENTS
