"""Makes a quantized model keep its activations in float, with its quantized weights unchanged."""

from collections.abc import Iterator

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, helper

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import DYNAMIC_SCALE_OPS, MICROSOFT, QUANTIZE_OPS
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import find_graph, find_node, reindexed, remove_where

_INT8_ACTIVATIONS = 4  # MatMulNBits' `accuracy_level`.


def rounds_activations(graph: Graph) -> bool:
    """Whether the model quantizes computed values, so that a last bit can become a whole level."""
    return any(
        _has_int8_activations(node) or (node in QUANTIZE_OPS | DYNAMIC_SCALE_OPS and _is_read(node))
        for node in graph.walk()
    )


def with_float_activations(graph: Graph) -> Graph:
    """The model without the rounding of MatMulNBits and of dynamic quantization.

    Nodes and tensors keep their names. Static quantizers stay, since they also clip.
    """
    blockwise = [node for node in graph.walk() if _has_int8_activations(node)]
    dynamic = [node for node in graph.walk() if _is_dynamic_product(node)]
    if not blockwise and not dynamic:
        return graph
    model, names = copy_proto(graph), Names.of(graph)
    for node in blockwise:
        remove_where(find_node(model, node).attribute, lambda a: a.name == "accuracy_level")
    places = [(node, find_graph(model, node.graph), find_node(model, node)) for node in dynamic]
    for node, holder, product in places:
        at = next(at for at, other in enumerate(holder.node) if other.output == product.output)
        for operand in reversed(list(_float_operands(node, product, names))):
            holder.node.insert(at, operand)
        _undeclare(holder, product.output[0])
    return reindexed(graph, model)


def _undeclare(graph: GraphProto | FunctionProto, name: str) -> None:
    remove_where(graph.value_info, lambda info: info.name == name)


def _has_int8_activations(node: Node) -> bool:
    is_blockwise = node.op == (MICROSOFT, "MatMulNBits")
    return is_blockwise and node.attribute("accuracy_level") == _INT8_ACTIVATIONS


def _is_read(node: Node) -> bool:
    return bool(node.graph.consumers(node.outputs[0]))


def _is_dynamic_product(node: Node) -> bool:
    if node.standard_op != "MatMulInteger":
        return False
    source = node.graph.producer(node.inputs[0])
    readers = node.graph.consumers(node.outputs[0])
    is_cast = bool(readers) and all(reader.standard_op == "Cast" for reader in readers)
    return is_cast and source is not None and source.standard_op == "DynamicQuantizeLinear"


def _float_operands(node: Node, product: NodeProto, names: Names) -> Iterator[NodeProto]:
    """Turn a MatMulInteger into a MatMul of the unrounded levels, and yield what that reads."""
    quantizer = node.graph.producer(node.inputs[0])
    assert quantizer
    levels, weight, zero, centered = (names.fresh(f"{product.output[0]}_float") for _ in range(4))
    yield helper.make_node("Div", [quantizer.proto.input[0], quantizer.proto.output[1]], [levels])
    yield helper.make_node("Cast", [product.input[1]], [weight], to=TensorProto.FLOAT)
    if node.input(3):
        yield helper.make_node("Cast", [product.input[3]], [zero], to=TensorProto.FLOAT)
        yield helper.make_node("Sub", [weight, zero], [centered])
    product.op_type = "MatMul"
    product.input[:] = [levels, centered if node.input(3) else weight]
