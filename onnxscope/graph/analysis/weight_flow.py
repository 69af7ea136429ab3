"""Which stored tensors are weights, and which computed tensors merely repeat them."""

import math
from collections.abc import Iterable

from onnxscope.errors import ModelError
from onnxscope.graph.analysis.dependence import Dependence, dependence_of
from onnxscope.graph.analysis.ops import (
    ARITHMETIC_OPS,
    CAST_OPS,
    DEQUANTIZE_OPS,
    GATHER_OPS,
    LAYOUT_OPS,
    MOVE_OPS,
    QUANTIZE_OPS,
    SCATTER_OPS,
    SHAPE_OPS,
    op_set,
    operand_role,
    operands,
)
from onnxscope.graph.analysis.traversal import downstream
from onnxscope.graph.elements import Node, Tensor
from onnxscope.graph.graph import Graph

MOST_SETTING_ELEMENTS = 16

_SIZE_ARITHMETIC = LAYOUT_OPS | op_set(
    "Add Cast Concat Div Equal Gather Max Min Mod Mul Neg Slice Sub Where"
)
# Ops whose outputs hold elements of their operands, whatever picks or converts them.
_COPYING = (MOVE_OPS | SCATTER_OPS) | op_set(
    """Abs BitCast Clip Col2Im ConcatFromSequence Dropout GlobalMaxPool GridSample LeakyRelu Max
    MaxPool Min Neg OneHot Optional OptionalGetElement ReduceMax ReduceMin Relu Resize SequenceAt
    SequenceConstruct SequenceErase SequenceInsert SplitToSequence TopK Unique Upsample Where""",
    microsoft="GatherBlockQuantized GridSample Unique",
    ml="ArrayFeatureExtractor",
    nchwc="GlobalMaxPool MaxPool Upsample",
)
# Ops whose outputs hold elements of their attributes.
_LOOKUPS = op_set(
    "TfIdfVectorizer",
    ml="""CategoryMapper Imputer LabelEncoder LinearClassifier SVMClassifier TreeEnsemble
    TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""",
)


def weight_ids(graph: Graph) -> set[str]:
    """Every stored tensor, but the few small integers that only ever give sizes and axes."""
    settings: set[str] = set()
    outputs = {t.id for node in graph.walk() for b in node.bodies.values() for t in b.outputs}
    outputs |= {tensor.id for tensor in graph.outputs}

    def judge(tensor: Tensor) -> None:
        uses = [
            _is_setting(node, position, tensor, settings)
            for node in tensor.consumers
            for position, id in enumerate(node.inputs)
            if id == tensor.id and node not in SHAPE_OPS
        ]
        if uses and all(uses) and tensor.id not in outputs:
            settings.add(tensor.id)

    for node in reversed(list(graph.walk())):
        for id in filter(None, node.outputs):
            judge(graph.tensor(id))
    stored = [tensor for tensor in graph.index.tensors.values() if tensor.stored is not None]
    for tensor in stored:
        judge(tensor)
    return {t.id for t in stored if not (t.id in settings and _is_few_integers(t))}


def copies_of(graph: Graph, sources: Iterable[str]) -> set[str]:
    """These tensors, and all that hold their elements or are computed from nothing else.

    A row of an embedding table is such a copy. Its sum with another value is not.
    """
    found, dependence = set(sources), dependence_of(graph)
    found.update(id for n in graph.walk() if _reveals_attributes(n) for id in n.outputs if id)

    def passes_on(node: Node, _position: int) -> bool:
        if node.bodies or node in SHAPE_OPS:
            return False
        is_fixed = all(dependence[id] < Dependence.VALUES for id in node.outputs if id)
        return is_fixed or _copies(node, found)

    # One at a time, since a node with several operands is judged by those found so far.
    for id in downstream(graph, found, passes_on):
        found.add(id)
    return found


def _is_setting(node: Node, position: int, tensor: Tensor, settings: set[str]) -> bool:
    if operand_role(node, position) in ("size", "setting"):
        return True
    return node in _SIZE_ARITHMETIC and (
        settings.issuperset(node.outputs) or _picks_a_size(node, tensor)
    )


def _picks_a_size(node: Node, tensor: Tensor) -> bool:
    maker = node.graph.producer(node.inputs[0]) if node.inputs[0] else None
    is_index = node.standard_op == "Gather" and node.input(1) == tensor.id
    return is_index and maker is not None and maker.standard_op == "Shape"


def _is_few_integers(tensor: Tensor) -> bool:
    assert tensor.stored is not None and tensor.declared is not None
    is_few = math.prod(tensor.stored.dims) <= MOST_SETTING_ELEMENTS
    return is_few and tensor.declared.dtype in ("int64", "int32", "bool")


def _reveals_attributes(node: Node) -> bool:
    if node.standard_op == "ConstantOfShape":
        return not _fills_plainly(node)
    return node in _LOOKUPS


def _fills_plainly(node: Node) -> bool:
    """Whether a ConstantOfShape fills with 0, 1 or -1, which nobody learned."""
    try:
        return all(item in (0, 1, -1) for item in node.attribute("value").flat)
    except AttributeError:
        return True
    except ModelError:
        return False


def _copies(node: Node, found: set[str]) -> bool:
    if node in CAST_OPS | GATHER_OPS | QUANTIZE_OPS | DEQUANTIZE_OPS:
        return node.inputs[0] in found  # Neither indices nor a scale are repeated.
    if node in ARITHMETIC_OPS:
        # An embedding is scaled, and added to another, before anything else is done to it.
        return all(id in found for id in node.inputs)
    return node in _COPYING and not found.isdisjoint(operands(node, "data", "index", "scale"))
