"""A model without its weights: the same nodes, tensors, ids, dtypes and shapes."""

import math
from collections.abc import Collection, Iterable

import onnx
from google.protobuf.message import Message

from onnxscope.graph import (
    Graph,
    all_graphs,
    all_nodes,
    constant_of,
    index_model,
    tensors_of_attributes,
)
from onnxscope.graph.analysis import MOST_SETTING_ELEMENTS, weight_ids
from onnxscope.graph.io import (
    ArchivedWeights,
    MissingWeightError,
    copy_proto,
    is_left_out,
    leave_out,
)
from onnxscope.transforms.rewriting import remove_where

_Attribute = onnx.AttributeProto
_MARK = "onnxscope.without_weights"
_SCOPES = "pkg.torch.onnx.name_scopes"
_LONGEST_SETTING = 32
# In these domains an attribute is a setting, such as `pads`. Elsewhere it may be a whole forest.
_NEURAL_DOMAINS = ("", "ai.onnx", "com.microsoft")
_HOLD_VOCABULARIES = ("StringNormalizer", "TfIdfVectorizer", "Tokenizer", "RegexFullMatch")
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)


def without_weights(graph: Graph) -> Graph:
    """Leave out weights, attributes that may be learned, and free text, which may quote either."""
    weights = weight_ids(graph)
    stored = [tensor for tensor in graph.index.tensors.values() if tensor.stored is not None]
    # The protobuf knows only names, which subgraphs may share.
    settings = {t.name for t in stored} - {t.name for t in stored if t.id in weights}
    model = copy_proto(graph)
    model.ClearField("training_info")
    model.DiscardUnknownFields()
    drop_free_text(model, keep=(_SCOPES,))

    def strip(proto: onnx.TensorProto, name: str) -> None:
        is_few = proto.data_type in _INTEGERS and math.prod(proto.dims) <= MOST_SETTING_ELEMENTS
        if name in settings and is_few and _is_readable(graph, proto):
            graph.weights.inline(proto)
        else:
            leave_out(proto)

    for subgraph in all_graphs(model):
        for proto in subgraph.initializer:
            strip(proto, proto.name)
        for sparse in subgraph.sparse_initializer:
            leave_out(sparse.values)
            leave_out(sparse.indices)
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(nodes):
            constant = constant_of(node) if node.op_type == "Constant" else None
            if isinstance(constant, onnx.TensorProto) and not node.attribute[0].ref_attr_name:
                as_tensor = onnx.helper.make_attribute("value", constant)
                strip(as_tensor.t, node.output[0])
                node.attribute[0].CopyFrom(as_tensor)
            elif not (node.op_type == "ConstantOfShape" and _fills_plainly(graph, node)):
                is_neural = node.domain in _NEURAL_DOMAINS and not graph.is_local_function(node)
                is_neural = is_neural and node.op_type not in (*_HOLD_VOCABULARIES, "Constant")
                for attribute in _learned(node.attribute, is_neural, graph.is_local_function(node)):
                    node.attribute.remove(attribute)
    for function in model.functions:
        for attribute in _learned(function.attribute_proto, False, True):
            function.attribute.append(attribute.name)
            function.attribute_proto.remove(attribute)
    model.metadata_props.add(key=_MARK, value="true")
    # A copy owns no memory that a weight was in.
    stripped = onnx.ModelProto.FromString(model.SerializeToString())
    return index_model(stripped, ArchivedWeights({}), None, graph.name)


def is_without_weights(graph: Graph) -> bool:
    return any(entry.key == _MARK for entry in graph.index.proto.metadata_props)


def lacks_weights(graph: Graph) -> bool:
    """Whether a snapshot left any out, for privacy or for its size."""
    tensors = graph.index.tensors.values()
    return is_without_weights(graph) or any(
        t.stored is not None and is_left_out(t) for t in tensors
    )


def _learned(
    attributes: Iterable[_Attribute], is_neural: bool, of_function: bool
) -> list[_Attribute]:
    """The attributes to remove. Those that hold tensors are emptied instead."""
    found = []
    for attribute in attributes:
        if attribute.ref_attr_name:
            continue
        if attribute.type not in (_Attribute.GRAPH, _Attribute.GRAPHS):
            for proto in tensors_of_attributes([attribute]):
                leave_out(proto)
        elif of_function:  # A default graph is in no node, so nothing else would reach it.
            found.append(attribute)
            continue
        lists = (attribute.ints, attribute.strings)
        is_long = any(len(items) > MOST_SETTING_ELEMENTS for items in lists) or any(
            len(text) > _LONGEST_SETTING for text in (attribute.s, *attribute.strings)
        )
        is_data = any(lists) or attribute.HasField("f") or attribute.name.startswith("default_")
        is_argument = of_function and (attribute.HasField("s") or abs(attribute.i) > 64)
        if attribute.floats or is_long or is_argument or (is_data and not is_neural):
            found.append(attribute)
    return found


def _fills_plainly(graph: Graph, node: onnx.NodeProto) -> bool:
    protos = list(tensors_of_attributes(node.attribute))
    if len(node.attribute) != len(protos) or not all(_is_readable(graph, p) for p in protos):
        return False
    for proto in protos:
        graph.weights.inline(proto)
    return all(graph.weights.read(p).ravel().tolist() in ([0], [1], [-1]) for p in protos)


def _is_readable(graph: Graph, proto: onnx.TensorProto) -> bool:
    try:
        graph.weights.read(proto)
    except MissingWeightError:
        return False
    return True


def drop_free_text(message: Message, keep: Collection[str] = ()) -> None:
    """Doc strings and metadata, at any depth. They hold the paths and lines of the source."""
    for field, value in message.ListFields():
        if field.name == "doc_string":
            message.ClearField(field.name)
        elif field.name == "metadata_props":
            remove_where(value, lambda entry: entry.key not in keep)
        elif field.message_type is not None and field.name != "type":
            for inner in [value] if isinstance(value, Message) else value:
                drop_free_text(inner, keep)
