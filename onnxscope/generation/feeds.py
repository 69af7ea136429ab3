"""Makes the inputs of one step: the tokens, masks, positions, flags and empty caches."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.generation.wiring import State, Wiring
from onnxscope.graph import Graph, Node, Tensor, is_float
from onnxscope.graph.analysis import (
    ATTENTION_OPS,
    CONVERSION_OPS,
    GROUP_QUERY_ATTENTION,
    MATMUL_OPS,
    MOVE_OPS,
    REDUCE_OPS,
    SHAPE_OPS,
    SOFTMAX_OPS,
    copy_returned,
    declared_dtype,
    declared_shape,
    final_uses,
    is_time_first,
)
from onnxscope.inputs import Value
from onnxscope.runtime import Options
from onnxscope.runtime.capture import capture
from onnxscope.verification import Array

Feeds = dict[str, Value]


class Feeder:
    """`further` are the user's own inputs. With `buffer`, each cache has that fixed length.

    The mask hides the token at the position `hidden`, if that is set.
    """

    def __init__(
        self,
        graph: Graph,
        wiring: Wiring,
        further: Mapping[str, Value],
        options: Options,
        buffer: int | None = None,
    ) -> None:
        self.graph, self.wiring, self.buffer, self._options = graph, wiring, buffer, options
        self._is_square: dict[str, bool] = {}
        self.hidden: int | None = None
        own = {tensor.id for tensor in (*graph.inputs, *graph.defaults)}
        self.further = {name: value for name, value in further.items() if name in own}
        self._sizes: dict[str | None, int] = {}  # By dim, for those that no rule gives.
        shape = declared_shape(graph.tensor(wiring.tokens))
        self._is_time_first = is_time_first(graph, wiring.tokens, [s.past for s in wiring.carried])
        length = shape[0 if self._is_time_first else -1] if shape else 1
        self.length_dim = length
        self.fixed_length = length if isinstance(length, int) else None
        self._batch_dim = shape[self._is_time_first] if len(shape) == 2 else None
        if isinstance(self._batch_dim, int) and self._batch_dim != 1:
            raise OnnxscopeError(
                f"{wiring.tokens!r} has a fixed batch of {self._batch_dim}, and generate decodes "
                "one sequence. Export with a dynamic batch, or one of 1."
            )

    @cached_property
    def capacity(self) -> int | None:
        """The tokens that fit a buffer, or a mask of fixed length."""
        graph, wiring = self.graph, self.wiring
        if self._window:
            return self._window + 1  # Past it, a cached step sees less than an uncached run.
        sizes = [self.buffer, *(declared_shape(graph.tensor(id))[-1] for id in wiring.masks)]
        if any(node in GROUP_QUERY_ATTENTION for node in graph.walk()):
            sizes += [
                declared_shape(graph.tensor(s.past))[-2] for s in wiring.carried if s.axis is None
            ]
        sizes += [] if wiring.carried else [self.fixed_length]
        return min((size for size in sizes if isinstance(size, int) and size > 1), default=None)

    @cached_property
    def _window(self) -> int | None:
        """The length of a fixed cache that shifts as tokens are appended. Its front starts empty."""
        graph, carried = self.graph, self.wiring.carried
        if not self.wiring.masks or any(s.axis is not None or s.is_buffer for s in carried):
            return None
        for state in carried:
            shape = declared_shape(graph.tensor(state.past))
            for node in copy_returned(graph, graph.tensor(state.past))[1]:
                if node.standard_op == "Concat" and node.inputs[0] == state.past:
                    size = shape[node.attribute("axis")]
                    return size if isinstance(size, int) and _attends(graph, node) else None
        return None

    def feeds(
        self, tokens: Sequence[int], start: int = 0, pasts: Mapping[str, Value] | None = None
    ) -> Feeds:
        """The inputs for `tokens`, of which the first is at position `start`."""
        pasts = self._empty_states if pasts is None else pasts
        return self._feeds(tokens, start, pasts)

    def held(self, pasts: Mapping[str, Value], start: int) -> int:
        """How many tokens the caches hold. A sliding window holds fewer than were seen."""
        lengths = [pasts[s.past].shape[s.axis] for s in self.wiring.carried if s.axis is not None]
        return min(start, max(lengths, default=start))

    def _feeds(self, tokens: Sequence[int], start: int, pasts: Mapping[str, Value]) -> Feeds:
        made = {
            id: self._value(self.graph.tensor(id), role, tokens, start, self.held(pasts, start))
            for id, role in self.wiring.roles.items()
        }
        return {**made, **self.further, **pasts}

    def _value(
        self, tensor: Tensor, role: str, tokens: Sequence[int], start: int, held: int
    ) -> Array:
        shape, dtype, new = declared_shape(tensor), declared_dtype(tensor), len(tokens)
        if role in ("mask", "inverted_mask"):
            return self._mask(tensor, held, new, role == "inverted_mask")
        if role == "ones":  # The mask of an encoder's states, which has their batch and length.
            lengths = (v.shape[1] for v in self.further.values() if np.ndim(v) == 3)
            return np.ones((1, next(lengths, 1)), dtype)
        rows = {"tokens": tokens, "positions": range(start, start + new), "zeros": [0] * new}
        if role not in rows:
            total = start + new
            numbers = {"past_length": start, "last_position": total - 1, "total_length": total}
            numbers["counter"] = start
            return np.full([1] * len(shape), numbers.get(role, start > 0), dtype)
        row = np.pad(np.array(rows[role], dtype), (0, max((self.fixed_length or 0) - new, 0)))
        if len(shape) == 2 and self._is_time_first:
            return row[:, None]
        leading = [dim if isinstance(dim, int) else 1 for dim in shape[:-1]]
        return np.tile(row, [*leading, 1]) if shape or row.size > 1 else row.reshape(())

    def _mask(self, tensor: Tensor, held: int, new: int, is_inverted: bool) -> Array:
        shape, dtype = declared_shape(tensor), declared_dtype(tensor)
        empty = max((self._window or 0) - held, 0)
        is_buffered = any(state.is_buffer for state in self.wiring.carried)
        width = (is_buffered and self.buffer) or empty + held + new
        width = shape[-1] if shape and isinstance(shape[-1], int) else width
        keys, last = np.arange(width) - empty, np.array(held + new - 1)
        is_causal = len(shape) > 2 or self._has_row_for_each_token(tensor)
        if is_causal:
            last = np.arange(held, held + (self.fixed_length or new))[:, None]
            last = last[-1:] if shape[-2] == 1 else last
        seen = (keys >= 0) & (keys <= last) & (keys != self.hidden)
        if is_inverted:
            seen = ~seen
        elif is_causal and is_float(dtype) and self._is_added(tensor):
            seen = np.where(seen, 0, np.finfo(dtype).min)
        return seen.astype(dtype).reshape([1] * (len(shape) - seen.ndim) + list(seen.shape))

    def _has_row_for_each_token(self, mask: Tensor) -> bool:
        """A mask of rank 2 is [batch, total] or [new, total]. Only the second needs no new axis."""
        if mask.id not in self._is_square:
            shape = declared_shape(mask)
            stops = MOVE_OPS | SOFTMAX_OPS | SHAPE_OPS | ATTENTION_OPS | REDUCE_OPS
            uses = final_uses(self.graph, mask.id, lambda node, _: node not in stops)
            self._is_square[mask.id] = (len(shape) == 2 and shape[0] != self._batch_dim) and (
                shape[0] == self.length_dim or any(node in SOFTMAX_OPS for node, _ in uses)
            )
        return self._is_square[mask.id]

    def _is_added(self, mask: Tensor) -> bool:
        uses = final_uses(self.graph, mask.id, lambda n, at: n in MOVE_OPS | CONVERSION_OPS)
        return any(node.standard_op == "Add" or node in ATTENTION_OPS for node, _ in uses)

    @cached_property
    def _empty_states(self) -> Feeds:
        states = self.wiring.states
        for state in states:
            self._sizes |= self._declared_head_size(state)
        if any(self._size(s, axis) is None for s in states for axis in self._axes(s)):
            self._sizes |= self._observed_sizes()
        return {state.past: self._empty(state) for state in states}

    def _axes(self, state: State) -> range:
        return range(len(declared_shape(self.graph.tensor(state.past))))

    def _size(self, state: State, axis: int) -> int | None:
        dim = declared_shape(self.graph.tensor(state.past))[axis]
        if isinstance(dim, int):
            return dim
        if axis == state.axis:
            return 0 if state.is_constant else self.buffer or 0
        return 1 if dim and dim == self._batch_dim else self._sizes.get(dim or f"axis {axis}")

    def _empty(self, state: State) -> Array:
        sizes = (self._size(state, axis) for axis in self._axes(state))
        shape = [1 if size is None else size for size in sizes]
        return np.zeros(shape, declared_dtype(self.graph.tensor(state.past)))

    def _declared_head_size(self, state: State) -> dict[str | None, int]:
        """onnxruntime-genai leaves it open in the caches, but declares the width of the queries."""
        past = self.graph.tensor(state.past)
        for node in past.consumers:
            query = declared_shape(self.graph.tensor(node.inputs[0]))
            if node in GROUP_QUERY_ATTENTION and query and isinstance(query[-1], int):
                return {declared_shape(past)[-1] or "axis 3": query[-1] // _heads_in_query(node)}  # type: ignore[dict-item]
        return {}

    def _observed_sizes(self) -> dict[str | None, int]:
        """Try each open dim as 1, and read its size from what the failing node was to append."""
        pasts = {state.past: self._empty(state) for state in self.wiring.states}
        run = capture(self.graph, self._feeds([0], 0, pasts), self._options)
        sizes: dict[str | None, int] = {}
        for failure in run.failures:
            node = failure.node
            for state in self.wiring.states:
                uses = final_uses(self.graph, state.past, lambda n, _: n in CONVERSION_OPS)
                if node is None or all(node is not user for user, _ in uses):
                    continue
                shape = declared_shape(self.graph.tensor(state.past))
                found = run.type(node.inputs[0 if node in ATTENTION_OPS else -1]).shape or ()
                if node in ATTENTION_OPS:
                    width, heads = (
                        found[-1],
                        node.attribute("kv_num_heads", node.attribute("num_heads")),
                    )
                    found = (1, heads, 0, width // _heads_in_query(node)) if heads else found  # type: ignore[operator]
                for axis, (dim, size) in enumerate(zip(shape, found, strict=False)):
                    if self._size(state, axis) is None and isinstance(size, int):
                        sizes[dim or f"axis {axis}"] = size  # type: ignore[index]
        return sizes


def _attends(graph: Graph, concat: Node) -> bool:
    """Whether what it joins are keys or values, and not the inputs of a convolution."""
    uses = final_uses(graph, concat.outputs[0], lambda node, _: node in MOVE_OPS | CONVERSION_OPS)
    return any(node in MATMUL_OPS | ATTENTION_OPS for node, _ in uses)


def _heads_in_query(node: Node) -> int:
    """Without an operand of keys, the first one holds queries, keys and values side by side."""
    heads = node.attribute("num_heads", node.attribute("q_num_heads", 1))
    return int(heads if node.input(1) else heads + 2 * node.attribute("kv_num_heads", heads))
