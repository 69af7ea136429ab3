"""Which stored tensors are weights, and which computed tensors merely repeat them."""

import math
from collections.abc import Iterable

from onnxscope.errors import ModelError
from onnxscope.graph.analysis.dependence import Dependence, dependence_of
from onnxscope.graph.elements import Node, Tensor
from onnxscope.graph.graph import Graph

MOST_SETTING_ELEMENTS = 16

# The operands that are sizes, axes or bounds, by position.
_SETTINGS = {
    **dict.fromkeys(("ConstantOfShape", "If"), (0,)),
    **dict.fromkeys("CumSum Expand Reshape Split Squeeze Tile TopK Trilu Unsqueeze".split(), (1,)),
    **dict.fromkeys("ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum".split(), (1,)),
    "Dropout": (2,),
    "Loop": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (3,),
    "Slice": (1, 2, 3, 4),
}
_SIZE_ARITHMETIC = frozenset(
    "Add Cast Concat Div Equal Gather Identity Max Min Mod Mul Neg Reshape Slice Squeeze Sub "
    "Transpose Unsqueeze Where".split()
)
# Ops whose outputs hold elements of their operands, whatever picks or converts them.
_COPYING = frozenset(
    "Abs BitCast Cast CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence DepthToSpace "
    "DequantizeLinear Dropout DynamicQuantizeLinear Expand Flatten Gather GatherBlockQuantized "
    "GatherElements GatherND GlobalMaxPool GridSample Identity LeakyRelu Max MaxPool Min Neg "
    "OneHot Optional OptionalGetElement Pad QuantizeLinear ReduceMax ReduceMin Relu Reshape Resize "
    "ReverseSequence Scatter ScatterElements ScatterND SequenceAt SequenceConstruct SequenceErase "
    "SequenceInsert Slice SpaceToDepth Split SplitToSequence Squeeze TensorScatter Tile TopK "
    "Transpose Trilu Unique Unsqueeze Upsample Where ArrayFeatureExtractor".split()
)
# Ops whose outputs hold elements of their attributes.
_LOOKUPS = frozenset(
    "CategoryMapper ConstantOfShape Imputer LabelEncoder LinearClassifier SVMClassifier "
    "TfIdfVectorizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap".split()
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
            if id == tensor.id and node.op_type not in ("Shape", "Size")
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
    nodes = list(graph.walk())
    found.update(id for node in nodes if _reveals_attributes(node) for id in node.outputs if id)
    size = -1
    while size != len(found):  # A Loop carries values backward.
        size = len(found)
        for node in nodes:
            if node.bodies:
                found.update(to for source, to in _passages(node) if to and source in found)
            elif node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.inputs):
                outputs = [id for id in node.outputs if id]
                is_fixed = all(dependence[id] < Dependence.VALUES for id in outputs)
                if is_fixed or _copies(node, found):
                    found.update(outputs)
    return found


def _is_setting(node: Node, position: int, tensor: Tensor, settings: set[str]) -> bool:
    if node.domain:
        return False
    if position in _SETTINGS.get(node.op_type, ()):
        return True
    return node.op_type in _SIZE_ARITHMETIC and (
        settings.issuperset(node.outputs) or _picks_a_size(node, tensor)
    )


def _picks_a_size(node: Node, tensor: Tensor) -> bool:
    maker = node.graph.producer(node.inputs[0]) if node.inputs[0] else None
    is_index = node.op_type == "Gather" and node.input(1) == tensor.id
    return is_index and maker is not None and maker.op_type == "Shape"


def _is_few_integers(tensor: Tensor) -> bool:
    assert tensor.stored is not None and tensor.declared is not None
    is_few = math.prod(tensor.stored.dims) <= MOST_SETTING_ELEMENTS
    return is_few and tensor.declared.dtype in ("int64", "int32", "bool")


def _reveals_attributes(node: Node) -> bool:
    if node.op_type == "ConstantOfShape":
        return not _fills_plainly(node)
    return node.op_type in _LOOKUPS


def _fills_plainly(node: Node) -> bool:
    """Whether a ConstantOfShape fills with 0, 1 or -1, which nobody learned."""
    try:
        return all(item in (0, 1, -1) for item in node.attribute("value").flat)
    except AttributeError:
        return True
    except ModelError:
        return False


def _copies(node: Node, found: set[str]) -> bool:
    if node.op_type == "CastLike":
        return node.inputs[0] in found
    if node.op_type in (
        "Gather",
        "GatherElements",
        "GatherND",
        "QuantizeLinear",
        "DequantizeLinear",
    ):
        return node.inputs[0] in found  # Neither indices nor a scale are repeated.
    if node.op_type in ("Add", "Sub", "Mul", "Div", "Sum"):
        # An embedding is scaled, and added to another, before anything else is done to it.
        return all(id in found for id in node.inputs)
    settings = _SETTINGS.get(node.op_type, ())
    operands = (id for position, id in enumerate(node.inputs) if position not in settings)
    return node.op_type in _COPYING and not found.isdisjoint(operands)


def _passages(node: Node) -> Iterable[tuple[str, str]]:
    """Each pair of tensors between which a value passes into a body, around it, or out of it."""
    for body in node.bodies.values():
        inputs, outputs = [t.id for t in body.inputs], [t.id for t in body.outputs]
        if node.op_type == "Loop" and not node.is_call:
            yield from zip(node.inputs[1:], inputs[1:], strict=False)
            yield from zip(outputs, inputs[1:], strict=False)
            yield from zip(outputs[1:], node.outputs, strict=False)
            yield from zip(node.inputs[2:], node.outputs, strict=False)  # With no iteration.
            continue
        is_scan = node.op_type == "Scan" and not node.is_call
        passed = node.inputs[-len(inputs) :] if is_scan else node.inputs
        yield from zip(passed, inputs, strict=False)
        yield from zip(outputs, node.outputs, strict=False)
        if is_scan:
            states = inputs[: len(inputs) - node.attribute("num_scan_inputs", 0)]
            yield from zip(outputs, states, strict=False)
