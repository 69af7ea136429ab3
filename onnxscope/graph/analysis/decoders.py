"""The interface of a decoder that is run step by step: its caches, mask, positions and flag.

What the graph does with an input decides first. Names decide where the graph does not.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.analysis.ops import CONVERSION_OPS, MICROSOFT, SHAPE_OPS, op_set
from onnxscope.graph.analysis.roles import lookups_by, role_of
from onnxscope.graph.analysis.traversal import downstream, final_uses

GROUP_QUERY_ATTENTION = op_set(microsoft="GroupQueryAttention")
# For each fused op: the position of a past operand, and that of the output which extends it.
_FUSED_CACHES = {
    ("", "Attention"): {4: 1, 5: 2},
    (MICROSOFT, "Attention"): {4: 1},
    (MICROSOFT, "QAttention"): {8: 1},
    (MICROSOFT, "GroupQueryAttention"): {3: 1, 4: 2},
    (MICROSOFT, "MultiHeadAttention"): {6: 1, 7: 2},
}
# GroupQueryAttention's operands for each row's last position, and for the longest row's length.
LAST_POSITIONS, TOTAL_LENGTH = 5, 6
_LEAST_CACHE_RANK = 3
_PAST = re.compile(r"past(_key_values?)?", re.IGNORECASE)
_CROSS = re.compile("encoder|cross|memory|src", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Cache:
    """An input of past keys or values, with the tokens along `axis`, and the output that follows it.

    A cache of cross-attention never `grows`, and may have no `present`.
    """

    past: str
    present: str | None
    axis: int
    grows: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Decoder:
    """A decoder's inputs by role, as tensor ids. A role that the model lacks is None.

    Attributes:
        tokens: The new tokens' ids or embeddings, along axis 1.
        caches: In the order of the inputs.
        mask: A mask of rank 2 that covers the cached and the new tokens.
        positions: The new tokens' positions.
        cache_flag: A bool that chooses the branch that reads the caches, as in a merged decoder.
        last_positions: Each row's total length less one, where a fused op is fed it directly.
        total_length: The longest row's total length, likewise.
        has_buffer: Whether a cache may be a buffer with room to spare, which is filled in place.
    """

    tokens: str
    caches: tuple[Cache, ...]
    mask: str | None = None
    positions: str | None = None
    cache_flag: str | None = None
    last_positions: str | None = None
    total_length: str | None = None
    has_buffer: bool = False

    @property
    def growing(self) -> tuple[Cache, ...]:
        """The caches of self-attention. `decoder_of` finds at least one."""
        return tuple(cache for cache in self.caches if cache.grows)

    @property
    def takes_first_step(self) -> bool:
        """False for a "with past" export, which needs another model to fill its cross caches."""
        return self.cache_flag is not None or all(cache.grows for cache in self.caches)

    def lengths(self, shapes: Mapping[str, Sequence[int]]) -> tuple[int, int]:
        """The numbers of cached and of new tokens, in inputs of these shapes."""
        cache = self.growing[0]
        return shapes[cache.past][cache.axis], shapes[self.tokens][1]


def decoder_of(graph: Graph) -> Decoder | None:
    """The model's interface as a decoder.

    Returns:
        None unless it takes tokens, and a cache that an output extends.

    >>> decoder = decoder_of(graph)
    >>> feeds = {cache.past: outputs[cache.present] for cache in decoder.growing}
    """
    caches = caches_of(graph)
    return decoder_around(graph, caches) if any(cache.grows for cache in caches) else None


def caches_of(graph: Graph) -> tuple[Cache, ...]:
    """The inputs that the graph extends or that are named as a past, whatever else it takes."""
    return tuple(filter(None, (_cache(graph, tensor) for tensor in graph.inputs)))


def decoder_around(graph: Graph, caches: tuple[Cache, ...]) -> Decoder | None:
    """The roles of the inputs other than these caches, of which there may be none."""
    inputs = [tensor for tensor in graph.inputs if _shape(tensor)]
    cached = {cache.past for cache in caches}
    others = [tensor for tensor in inputs if tensor.id not in cached]
    own = [tensor for tensor in others if not _CROSS.search(tensor.name)]
    # A seq2seq decoder may call the encoder's mask plain `attention_mask`, beside its own.
    own.sort(key=lambda tensor: "decoder" not in tensor.name.lower())
    if (tokens := _tokens(graph, own)) is None:
        return None
    fused = next((node for node in graph.walk() if node in GROUP_QUERY_ATTENTION), None)
    rows = [tensor for tensor in own if len(_shape(tensor)) == 2 and tensor is not tokens]
    masks = (
        t for t in rows if role_of(t.name) == "mask" and not _covers_encoder(t, others, tokens)
    )
    return Decoder(
        tokens=tokens.id,
        caches=caches,
        mask=next((tensor.id for tensor in masks), None),
        positions=next((t.id for t in own if role_of(t.name) == "position"), None),
        cache_flag=next((t.id for t in graph.inputs if _is_cache_flag(graph, t)), None),
        last_positions=_fed_operand(graph, fused, LAST_POSITIONS),
        total_length=_fed_operand(graph, fused, TOTAL_LENGTH),
        has_buffer=fused is not None,
    )


def extensions_of(graph: Graph, id: str) -> set[str]:
    """The tensors that are this cache with new tokens behind it, at most converted."""
    extended = [made for made, _ in _extensions(graph, graph.tensor(id))]
    return set(downstream(graph, extended, _converts))


def is_encoders(name: str) -> bool:
    """Whether the name of an input or an output says that it belongs to cross-attention."""
    return bool(_CROSS.search(name))


def counted_only(graph: Graph, mask: str) -> bool:
    """Whether a mask is only summed and measured, so that the places of its zeros do not matter."""
    uses = [node for node, _ in final_uses(graph, mask, _converts)]
    return bool(uses) and all(node in SHAPE_OPS | op_set("ReduceSum") for node in uses)


def _shape(tensor: Tensor) -> tuple[int | str | None, ...]:
    return (tensor.declared and tensor.declared.shape) or ()


def _converts(node: Node, position: int) -> bool:
    return node in CONVERSION_OPS and position == 0


def _cache(graph: Graph, tensor: Tensor) -> Cache | None:
    shape = _shape(tensor)
    if len(shape) < _LEAST_CACHE_RANK:
        return None
    outputs = {output.id for output in graph.outputs}
    for extended, axis in _extensions(graph, tensor):
        present = next(
            (id for id in downstream(graph, [extended], _converts) if id in outputs), None
        )
        if present and not isinstance(shape[axis], int):
            return Cache(tensor.id, present, axis % len(shape), grows=True)
    if not _PAST.search(tensor.name):
        return None
    # Keys and values that are stacked in one tensor are split up before they are extended.
    present, axis = _present_by_name(graph, tensor), len(shape) - 2
    if _CROSS.search(tensor.name):
        return Cache(tensor.id, present, axis, grows=False)
    is_dynamic = not isinstance(shape[axis], int)
    return Cache(tensor.id, present, axis, grows=True) if present and is_dynamic else None


def _extensions(graph: Graph, tensor: Tensor) -> Iterator[tuple[str, int]]:
    """Each tensor that is this one with more behind it, and the axis along which."""
    rank = len(_shape(tensor))
    for node, position in final_uses(graph, tensor.id, _converts):
        output = _FUSED_CACHES.get(node.op, {}).get(position)  # type: ignore[arg-type]
        axis = node.attribute("axis", rank)
        if output is not None and output < len(node.outputs):
            yield node.outputs[output], -2
        elif node.standard_op == "Concat" and position == 0 and -rank <= axis < rank:
            yield node.outputs[0], axis


def _present_by_name(graph: Graph, tensor: Tensor) -> str | None:
    """`past_key_values.0.key` is followed by `present.0.key`, and `past_0` by `present_0`."""
    ending = _PAST.split(tensor.name)[-1]
    named = [t for t in graph.outputs if "present" in t.name and t.name.endswith(ending)]
    # The ending `1` is also that of `present_11`.
    return min(named, key=lambda output: len(output.name)).id if named else None


def _tokens(graph: Graph, inputs: Sequence[Tensor]) -> Tensor | None:
    ids = [
        tensor
        for tensor in inputs
        if len(_shape(tensor)) == 2
        and "int" in ((tensor.declared and tensor.declared.dtype) or "")
        and role_of(tensor.name) in ("token", None)
    ]
    likeliest = [
        *(tensor for tensor in ids if role_of(tensor.name) == "token"),
        *(tensor for tensor in ids if lookups_by(graph, tensor.id)),
        *(tensor for tensor in inputs if len(_shape(tensor)) == 3 and "embed" in tensor.name),
        *ids,
    ]
    # With no ids, the one sequence of vectors is the new tokens.
    vectors = [tensor for tensor in inputs if len(_shape(tensor)) == 3]
    return likeliest[0] if likeliest else vectors[0] if len(vectors) == 1 else None


def _covers_encoder(mask: Tensor, inputs: Sequence[Tensor], tokens: Tensor) -> bool:
    """Whether a mask may cover an encoder's states, rather than the decoder's own tokens."""
    states = [
        t for t in inputs if t is not tokens and len(_shape(t)) == 3 and _CROSS.search(t.name)
    ]
    has_own = any(role_of(t.name) == "mask" and _CROSS.search(t.name) for t in inputs)
    return bool(states) and not has_own and "decoder" not in mask.name.lower()


def _is_cache_flag(graph: Graph, tensor: Tensor) -> bool:
    is_bool = tensor.declared is not None and tensor.declared.dtype == "bool"
    if not (is_bool and re.search(r"(use|has|with)_?(cache|past)", tensor.name, re.IGNORECASE)):
        return False
    return any(node.standard_op == "If" for node, _ in final_uses(graph, tensor.id, _converts))


def _fed_operand(graph: Graph, node: Node | None, position: int) -> str | None:
    """The model's input that is this operand, at most converted."""
    operand = node.input(position) if node else ""
    fed = (t.id for t in graph.inputs if operand in downstream(graph, [t.id], _converts))
    return next(fed, None) if operand else None
