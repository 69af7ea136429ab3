"""Loading a model, and the one index of it that every other package reads."""

from onnxscope.graph.address import Address, Iterations
from onnxscope.graph.elements import Fault, Node, Tensor
from onnxscope.graph.graph import Graph
from onnxscope.graph.loading import ModelLike, load
from onnxscope.graph.value_types import ValueType, dtype_name, element_type, numpy_dtype

__all__ = [
    "Address",
    "Fault",
    "Graph",
    "Iterations",
    "ModelLike",
    "Node",
    "Tensor",
    "ValueType",
    "dtype_name",
    "element_type",
    "load",
    "numpy_dtype",
]
