"""What an input is, going by what the graph does with it, for a decoder whose names do not say."""

from onnxscope.graph import Dim, Graph, Node, Tensor, is_float
from onnxscope.graph.analysis import (
    ATTENTION_OPS,
    MATMUL_OPS,
    SHAPE_OPS,
    SOFTMAX_OPS,
    OpSet,
    final_uses,
    lookup_of,
    op_set,
)

_ANGLE_OPS = op_set("Cos Sin RotaryEmbedding", microsoft="RotaryEmbedding")
_ATTENDING_OPS = SOFTMAX_OPS | ATTENTION_OPS
_TOKEN_TYPES = 2  # A table of so few rows holds token types, and not positions.


def shape_of(tensor: Tensor) -> tuple[Dim, ...]:
    return (tensor.declared and tensor.declared.shape) or ()


def dtype_of(tensor: Tensor) -> str:
    return (tensor.declared and tensor.declared.dtype) or "float32"


def role_by_use(graph: Graph, tensor: Tensor, tokens: Tensor) -> str | None:
    """A mask reaches attention and nothing else. Positions pick a table's rows, or become angles."""
    shape, is_index = shape_of(tensor), "int" in dtype_of(tensor)

    def ends(stops: OpSet) -> list[Node]:
        uses = final_uses(graph, tensor.id, lambda n, at: not (n in stops or _places(n)))
        return [node for node, _ in uses if node not in SHAPE_OPS]

    is_per_token = shape in (shape_of(tokens), shape_of(tokens)[-1:])
    if is_index and is_per_token and any(map(_places, ends(SHAPE_OPS | _ATTENDING_OPS))):
        return "positions"
    uses = ends(SHAPE_OPS | _ATTENDING_OPS | MATMUL_OPS)
    if len(shape) < 2 or not uses or any(node not in _ATTENDING_OPS for node in uses):
        return None
    # A fused op reads its queries too, and a bias with a slice for each head is no mask.
    is_fused = is_float(dtype_of(tensor)) and any(node in ATTENTION_OPS for node in uses)
    has_heads = len(shape) == 4 and shape[1] != 1
    return None if has_heads or (is_fused and len(shape) == 3) else "mask"


def _places(node: Node) -> bool:
    lookup = lookup_of(node)
    return node in _ANGLE_OPS or (lookup is not None and lookup.rows > _TOKEN_TYPES)
