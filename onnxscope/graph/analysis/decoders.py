"""The interface of a decoder that is run step by step: its caches, mask, positions and flag.

What the graph does with an input decides first. Names decide where the graph does not.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.analysis.input_uses import (
    converts,
    copies_from,
    copy_returned,
    declared_dtype,
    declared_shape,
    is_one_integer,
    role_by_use,
    token_axis,
)
from onnxscope.graph.analysis.ops import MICROSOFT, SCATTER_OPS, SHAPE_OPS, op_set
from onnxscope.graph.analysis.roles import lookups_by, role_of
from onnxscope.graph.analysis.states import recurrent_outputs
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
_PAST_LENGTH = re.compile(r"(?<!max_)(past|cache).*len|offset|start_pos|n_past", re.IGNORECASE)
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
        past_length: One number, the position of the first new token.
        cache_flag: A bool that chooses the branch that reads the caches, as in a merged decoder.
        last_positions: Each row's total length less one, where a fused op is fed it directly.
        total_length: The longest row's total length, likewise.
        has_buffer: Whether a cache may be a buffer with room to spare, which is filled in place.
    """

    tokens: str
    caches: tuple[Cache, ...]
    mask: str | None = None
    positions: str | None = None
    past_length: str | None = None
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


def buffers_of(graph: Graph) -> tuple[Cache, ...]:
    """The static caches: inputs that the graph writes new tokens into, and returns."""
    found = []
    for tensor in (t for t in graph.inputs if len(declared_shape(t)) >= _LEAST_CACHE_RANK):
        present, makers = copy_returned(graph, tensor)
        if any(node in SCATTER_OPS for node in makers):
            # The op seldom names the axis. A buffer has more tokens than heads, layers or rows.
            sizes = [dim if isinstance(dim, int) else 0 for dim in declared_shape(tensor)[:-1]]
            axis = token_axis(graph, tensor, None, None)
            axis = sizes.index(max(sizes)) if axis is None else axis
            found.append(Cache(tensor.id, present, axis, grows=True))
    return tuple(found)


def continuations(graph: Graph, pasts: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """For each past, the one among these outputs that the graph extends it to, if there is one."""
    found = {}
    for past in map(graph.tensor, pasts):
        extended = [made for made, _ in _extensions(graph, past)]
        reached = copies_from(graph, past.id).union(downstream(graph, extended, converts))
        reached.update(recurrent_outputs(graph, past))
        if len(made := [id for id in outputs if id in reached]) == 1:
            found[past.id] = made[0]
    return found


def is_time_first(graph: Graph, tokens: str, pasts: Sequence[str]) -> bool:
    """The batch is the dim that is named so, or else the one that the caches share with the ids."""
    if len(declared_shape(graph.tensor(tokens))) != 2:
        return False
    first, second = declared_shape(graph.tensor(tokens))
    if not isinstance(first, str) or "batch" in first.lower() or "batch" in str(second).lower():
        return "batch" in str(second).lower()
    shapes = [declared_shape(graph.tensor(past)) for past in pasts]
    if not shapes or any(first in shape for shape in shapes):
        return False
    if second == 1:  # Then no cache may have an open dim beside that of its tokens.
        return all(sum(not isinstance(dim, int) for dim in shape) <= 1 for shape in shapes)
    return isinstance(second, str) and all(second in shape for shape in shapes)


def decoder_around(graph: Graph, caches: tuple[Cache, ...]) -> Decoder | None:
    """The roles of the inputs other than these caches, of which there may be none."""
    inputs = [tensor for tensor in graph.inputs if declared_shape(tensor)]
    cached = {cache.past for cache in caches}
    others = [tensor for tensor in inputs if tensor.id not in cached]
    own = [tensor for tensor in others if not _CROSS.search(tensor.name)]
    # A seq2seq decoder may call the encoder's mask plain `attention_mask`, beside its own.
    own.sort(key=lambda tensor: "decoder" not in tensor.name.lower())
    if (tokens := _tokens(graph, own)) is None:
        return None
    fused = next((node for node in graph.walk() if node in GROUP_QUERY_ATTENTION), None)
    rows = [tensor for tensor in own if len(declared_shape(tensor)) == 2 and tensor is not tokens]
    unnamed = [
        t for t in own if t is not tokens and not role_of(t.name) and len(declared_shape(t)) <= 2
    ]
    used = {tensor.id: role_by_use(graph, tensor, tokens) for tensor in unnamed}

    def only(role: str) -> str | None:
        """Of two that are used alike, either may be meant."""
        ids = [id for id, own in used.items() if own == role]
        return ids[0] if len(ids) == 1 else None

    masks = (
        t for t in rows if role_of(t.name) == "mask" and not _covers_encoder(t, others, tokens)
    )
    counters = (t.id for t in graph.inputs if is_one_integer(t) and _PAST_LENGTH.search(t.name))
    return Decoder(
        tokens=tokens.id,
        caches=caches,
        mask=next((tensor.id for tensor in masks), only("mask")),
        positions=next((t.id for t in own if role_of(t.name) == "position"), only("positions")),
        past_length=next(counters, None),
        cache_flag=next((t.id for t in graph.inputs if _is_cache_flag(graph, t)), None),
        last_positions=_fed_operand(graph, fused, LAST_POSITIONS),
        total_length=_fed_operand(graph, fused, TOTAL_LENGTH),
        has_buffer=fused is not None,
    )


def is_encoders(name: str) -> bool:
    """Whether the name of an input or an output says that it belongs to cross-attention."""
    return bool(_CROSS.search(name))


def counted_only(graph: Graph, mask: str) -> bool:
    """Whether a mask is only summed and measured, so that the places of its zeros do not matter."""
    uses = [node for node, _ in final_uses(graph, mask, converts)]
    return bool(uses) and all(node in SHAPE_OPS | op_set("ReduceSum") for node in uses)


def _cache(graph: Graph, tensor: Tensor) -> Cache | None:
    shape = declared_shape(tensor)
    if len(shape) < _LEAST_CACHE_RANK:
        return None
    outputs = {output.id for output in graph.outputs}
    for extended, axis in _extensions(graph, tensor):
        present = next(
            (id for id in downstream(graph, [extended], converts) if id in outputs), None
        )
        if present and not isinstance(shape[axis], int):
            return Cache(tensor.id, present, axis % len(shape), grows=True)
    # Caches that are stacked or transposed are taken apart before they are extended.
    (present, makers), usual = copy_returned(graph, tensor), len(shape) - 2
    if any(node in SCATTER_OPS for node in makers):
        return None
    if not any(node.standard_op == "Concat" for node in makers) or not _takes_ids(graph):
        if not _PAST.search(tensor.name):
            return None
        present = _present_by_name(graph, tensor)
        if _CROSS.search(tensor.name):
            return Cache(tensor.id, present, usual, grows=False)
    found = token_axis(graph, tensor, present, usual if _PAST.search(tensor.name) else None)
    return Cache(tensor.id, present, found, grows=True) if present and found is not None else None


def _takes_ids(graph: Graph) -> bool:
    """A model of audio or video that joins a state to its chunk is a stream, and no decoder."""
    return any(
        len(declared_shape(t)) == 2 and "int" in declared_dtype(t) and lookups_by(graph, t.id)
        for t in graph.inputs
    )


def _extensions(graph: Graph, tensor: Tensor) -> Iterator[tuple[str, int]]:
    """Each tensor that is this one with more behind it, and the axis along which."""
    rank = len(declared_shape(tensor))
    for node, position in final_uses(graph, tensor.id, converts):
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
        if len(declared_shape(tensor)) == 2
        and "int" in declared_dtype(tensor)
        and role_of(tensor.name) in ("token", None)
    ]
    words = {dim for output in graph.outputs for dim in declared_shape(output)[-1:]}
    likeliest = [
        *(tensor for tensor in ids if role_of(tensor.name) == "token"),
        *(t for t in ids if any(lookup.rows in words for lookup in lookups_by(graph, t.id))),
        *(tensor for tensor in ids if lookups_by(graph, tensor.id)),
        *(
            tensor
            for tensor in inputs
            if len(declared_shape(tensor)) == 3 and "embed" in tensor.name
        ),
        *ids,
    ]
    # With no ids, the one sequence of vectors is the new tokens.
    vectors = [tensor for tensor in inputs if len(declared_shape(tensor)) == 3]
    return likeliest[0] if likeliest else vectors[0] if len(vectors) == 1 else None


def _covers_encoder(mask: Tensor, inputs: Sequence[Tensor], tokens: Tensor) -> bool:
    """Whether a mask may cover an encoder's states, rather than the decoder's own tokens."""
    states = [
        t
        for t in inputs
        if t is not tokens and len(declared_shape(t)) == 3 and _CROSS.search(t.name)
    ]
    has_own = any(role_of(t.name) == "mask" and _CROSS.search(t.name) for t in inputs)
    return bool(states) and not has_own and "decoder" not in mask.name.lower()


def _is_cache_flag(graph: Graph, tensor: Tensor) -> bool:
    is_bool = tensor.declared is not None and tensor.declared.dtype == "bool"
    if not (is_bool and re.search(r"(use|has|with)_?(cache|past)", tensor.name, re.IGNORECASE)):
        return False
    return any(node.standard_op == "If" for node, _ in final_uses(graph, tensor.id, converts))


def _fed_operand(graph: Graph, node: Node | None, position: int) -> str | None:
    """The model's input that is this operand, at most converted."""
    operand = node.input(position) if node else ""
    fed = (t.id for t in graph.inputs if operand in downstream(graph, [t.id], converts))
    return next(fed, None) if operand else None
