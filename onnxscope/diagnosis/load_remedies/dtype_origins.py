"""Follows a dtype back to the Cast, constant or input that brought it in."""

from collections.abc import Mapping

from onnxscope.findings import Source
from onnxscope.graph import Node, Tensor
from onnxscope.graph.analysis import op_set, operands

Dtypes = Mapping[str, str | None]

# Ops that only pick or move elements. They give the same in any dtype that holds the values.
PICKING_OPS = op_set(
    """Abs ArgMax ArgMin Clip Compress Concat Equal Expand Gather GatherElements GatherND Greater
    GreaterOrEqual Less LessOrEqual Max MaxPool Min Neg NonZero Pad ReduceMax ReduceMin Relu Sign
    Tile TopK Trilu Unique Where"""
)


def dtype_path(tensor: Tensor, dtypes: Dtypes) -> list[Tensor]:
    """The tensors that hand their dtype on to this one, beginning where it first appears."""
    path = [tensor.origin]
    while (maker := path[-1].producer) and maker.standard_op != "Cast" and not maker.bodies:
        data = (maker.graph.tensor(id).origin for id in operands(maker, "data"))
        same = [t for t in data if dtypes.get(t.id) == dtypes.get(tensor.id) and t not in path]
        if not same:
            break
        path.append(min(same, key=lambda other: other.stored is not None))
    return path[::-1]


def origin_source(tensor: Tensor) -> Source:
    """The first tensor of a `dtype_path`, as the source of a finding."""
    if tensor.stored is not None:
        return Source("constant", tensor.name, id=None if tensor.id == tensor.name else tensor.id)
    maker = tensor.producer or tensor.graph.owner
    return maker.as_source() if maker else Source("input", tensor.name)


def type_variables(node: Node, *, of_outputs: bool = False) -> dict[str, list[int]]:
    """The positions of a node's inputs or outputs, by the type variable that its schema gives them."""
    schema, groups = node.schema, dict[str, list[int]]()
    formal = (schema.outputs if of_outputs else schema.inputs) if schema else []
    for at, id in enumerate(node.outputs if of_outputs else node.inputs):
        if id and formal and (parameter := formal[min(at, len(formal) - 1)]).is_homogeneous:
            groups.setdefault(parameter.type_str, []).append(at)
    return groups
