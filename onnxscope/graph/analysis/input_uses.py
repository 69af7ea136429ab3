"""What an input is, going by what the graph does with it, for a decoder whose names do not say."""

import re

from onnxscope.graph import Dim, Graph, Node, Tensor, is_float
from onnxscope.graph.analysis.ops import (
    ATTENTION_OPS,
    CONVERSION_OPS,
    MATMUL_OPS,
    MOVE_OPS,
    REDUCE_OPS,
    SCATTER_OPS,
    SHAPE_OPS,
    SOFTMAX_OPS,
    OpSet,
    op_set,
    operand_role,
)
from onnxscope.graph.analysis.roles import lookup_of
from onnxscope.graph.analysis.traversal import downstream, final_uses, upstream

_ANGLE_OPS = op_set("Cos Sin RotaryEmbedding", microsoft="RotaryEmbedding")
_ATTENDING_OPS = SOFTMAX_OPS | ATTENTION_OPS
_COUNTING_OPS = REDUCE_OPS | op_set("CumSum")  # These make positions from a mask.
_TOKEN_TYPES = 2  # A table of so few rows holds token types, and not positions.
_LENGTH = re.compile(r"past|seq|len|time|token|cache(?!_dim)", re.IGNORECASE)


def declared_shape(tensor: Tensor) -> tuple[Dim, ...]:
    """Empty if none is declared."""
    return (tensor.declared and tensor.declared.shape) or ()


def declared_dtype(tensor: Tensor) -> str:
    """float32 if none is declared."""
    return (tensor.declared and tensor.declared.dtype) or "float32"


def may_have_same_type(one: Tensor, other: Tensor) -> bool:
    first, second = one.declared, other.declared
    if not (first and second and first.shape and second.shape):
        return not (first and second) or first.dtype == second.dtype
    sizes = zip(first.shape, second.shape, strict=False)
    return (first.dtype, len(first.shape)) == (second.dtype, len(second.shape)) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes
    )


def converts(node: Node, position: int) -> bool:
    """For a walk that passes only casts and the like."""
    return node in CONVERSION_OPS and position == 0


def is_one_integer(tensor: Tensor) -> bool:
    return "int" in declared_dtype(tensor) and set(declared_shape(tensor)) <= {1}


def role_by_use(graph: Graph, tensor: Tensor, tokens: Tensor) -> str | None:
    """A mask reaches attention and nothing else. Positions pick a table's rows, or become angles."""
    shape = declared_shape(tensor)

    def ends(stops: OpSet) -> list[Node]:
        uses = final_uses(graph, tensor.id, lambda n, at: not (n in stops or _places(n)))
        return [node for node, _ in uses if node not in SHAPE_OPS]

    stops = SHAPE_OPS | _ATTENDING_OPS
    if _is_per_token(tensor, tokens) and any(map(_places, ends(stops | _COUNTING_OPS))):
        return "positions"
    uses = ends(stops | MATMUL_OPS | _COUNTING_OPS)
    uses = [node for node in uses if node not in _COUNTING_OPS]
    if len(shape) < 2 or not uses or any(node not in _ATTENDING_OPS for node in uses):
        return None
    # A fused op reads its queries too, and a bias with a slice for each head is no mask.
    is_fused = is_float(declared_dtype(tensor)) and any(node in ATTENTION_OPS for node in uses)
    has_heads = len(shape) == 4 and shape[1] != 1
    return None if has_heads or (is_fused and len(shape) == 3) else "mask"


def copies_from(graph: Graph, id: str) -> set[str]:
    """A tensor, and those that hold its values moved, converted or extended."""
    return set(downstream(graph, [id], _copies))


def copy_returned(graph: Graph, tensor: Tensor) -> tuple[str | None, list[Node]]:
    """The one output of a float input's type that holds its values, and the nodes on the way."""
    copies = copies_from(graph, tensor.id) if is_float(declared_dtype(tensor)) else set()
    found = [t.id for t in graph.outputs if t.id in copies and may_have_same_type(tensor, t)]
    if len(found) != 1:
        return None, []
    between = (id for id in upstream(graph, found, _copies) if id in copies)
    return found[0], [graph.producers[id] for id in between if id in graph.producers]


def token_axis(graph: Graph, past: Tensor, present: str | None, usual: int | None) -> int | None:
    """The open axis along which a cache holds its tokens. It is the `usual` one where that fits."""
    shape = declared_shape(past)
    free = [
        axis
        for axis, dim in enumerate(shape)
        if not isinstance(dim, int) and "batch" not in str(dim).lower()
    ]
    if named := [axis for axis in free if _LENGTH.search(str(shape[axis]))]:
        return usual if usual in named else named[-1]
    if usual in free:
        return usual
    # A dim that the token ids have too is the batch, and so is one that the present keeps.
    rows = [own for own in map(declared_shape, graph.inputs) if len(own) == 2]
    batches = {own[0] for own in rows if own != shape}
    after = declared_shape(graph.tensor(present)) if present else ()
    changing = [a for a in free if shape[a] not in batches and after[a : a + 1] != shape[a : a + 1]]
    return changing[-1] if changing else None


def _is_per_token(tensor: Tensor, tokens: Tensor) -> bool:
    """An export may give each input's dims names of their own, so any two open dims may be one."""
    own, theirs = declared_shape(tensor), declared_shape(tokens)
    if "int" not in declared_dtype(tensor):
        return False
    if is_one_integer(tensor):
        return theirs[-1:] == (1,)
    if len(own) == 1 and len(theirs) == 2 and own[0] == theirs[0]:
        return own[0] == theirs[1]  # Otherwise it has one number for each row, as a speaker does.
    is_open = not isinstance(own[-1], int) and not isinstance(theirs[-1], int)
    return len(own) <= len(theirs) and (is_open or own[-1] == theirs[-1])


def _places(node: Node) -> bool:
    lookup = lookup_of(node)
    is_table = lookup is not None and lookup.rows > _TOKEN_TYPES
    return is_table or node in _ANGLE_OPS | SCATTER_OPS


def _copies(node: Node, position: int) -> bool:
    moves = node in MOVE_OPS | SCATTER_OPS | CONVERSION_OPS
    return moves and operand_role(node, position) == "data"
