"""Wiring: what each input of a decoder is fed, and which output holds the logits."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from onnxscope.display import join_words
from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.graph import Graph, Node, Tensor, is_float
from onnxscope.graph.analysis import (
    SHAPE_OPS,
    Cache,
    buffers_of,
    caches_of,
    continuations,
    declared_dtype,
    declared_shape,
    decoder_around,
    downstream,
    is_encoders,
    is_one_integer,
    lookups_by,
    may_have_same_type,
    output_by_name,
    role_by_use,
    role_of,
    token_axis,
    words_of,
)

ROLES = (
    *("tokens", "mask", "inverted_mask", "positions", "cache_flag"),
    *("past_length", "last_position", "total_length", "zeros", "ones"),
)
COUNTERS = ("past_length", "last_position", "total_length")
LOGITS = "logits"
PairedBy = Literal["map", "name", "graph", "order"]
# The words in which the name of a past differs from that of its present.
_TENSES = {
    *("past", "present", "in", "out", "input", "output", "new", "old"),
    *("next", "prev", "previous", "updated", "cache", "caches"),
}
_KEY_VALUES = re.compile(r"key_?values", re.IGNORECASE)
# Such a number counts the model's inputs or its outputs, and so pairs nothing.
_BY_PLACE = re.compile(r"(in|out)(put)?[\W_]*\d+", re.IGNORECASE)
_UNPAIRED: tuple[None, PairedBy] = (None, "name")
_MOST_NAMED = 6


@dataclass(frozen=True, slots=True)
class State:
    """An input that takes an output of the step before.

    `axis` holds the tokens. It is None for a state of fixed shape, such as a buffer or an RNN's.
    The cache of cross-attention `is_constant`: it is made once, by the first step. One that
    `is_buffer` has room for all tokens from the start, and is written in place.
    """

    past: str
    present: str | None
    axis: int | None
    paired_by: PairedBy
    is_constant: bool = False
    is_buffer: bool = False


@dataclass(frozen=True, slots=True)
class Wiring:
    """`roles` has one of ROLES for each input that the loop makes. The user gives the rest."""

    roles: Mapping[str, str]
    states: tuple[State, ...]
    logits: str

    def named(self, role: str) -> list[str]:
        return [name for name, own in self.roles.items() if own == role]

    @property
    def masks(self) -> list[str]:
        return [*self.named("mask"), *self.named("inverted_mask")]

    @property
    def tokens(self) -> str:
        return self.named("tokens")[0]

    @property
    def carried(self) -> list[State]:
        return [state for state in self.states if not state.is_constant]

    def remarks(self, graph: Graph) -> list[str]:
        """Where names did not decide, and the user's own loop may go another way."""
        if any(state.paired_by == "order" for state in self.carried):
            return ["Names do not pair the caches, so they were wired by order and shape."]
        order: list[str | None] = [tensor.id for tensor in graph.outputs]
        unnamed = [state for state in self.carried if state.paired_by == "graph"]
        for state, other in zip(
            unnamed, sorted(unnamed, key=lambda s: order.index(s.present)), strict=True
        ):
            if state is not other:
                return [
                    "The caches come out in another order than they go in: the graph continues "
                    f"{state.past!r} as {state.present!r}. A loop that pairs them by order is wrong."
                ]
        return []

    def to_dict(self) -> dict[str, str | None]:
        """In the form that `wiring=` takes."""
        return {**self.roles, **{s.past: s.present for s in self.states}, LOGITS: self.logits}


def wire(graph: Graph, given: Collection[str], by_user: Mapping[str, str]) -> Wiring:
    """The wiring of every input that is not `given`. Raises if one is left over.

    One integer that nothing explains gets the role "counter", for `settled` to try.
    """
    roles, pairs, named_logits = _read_map(graph, by_user)
    free = [t for t in graph.inputs if t.id not in roles and (t.id in pairs or t.id not in given)]
    states = _states(graph, free, pairs, named_logits)
    taken = {state.past for state in states}
    roles |= _roles(graph, [t for t in free if t.id not in taken], states, roles)
    left = [t for t in free if t.id not in taken and t.id not in roles]
    if len(left) == 1 and is_one_integer(left[0]) and states:
        roles[left[0].id] = "counter"
    elif left:
        raise OnnxscopeError(cannot_feed(graph, left))
    if "tokens" not in roles.values():
        raise OnnxscopeError(
            f"{graph.name!r} has no input of token ids that can be told. If it has one, name it "
            "with --map INPUT=tokens, or in Python with `wiring=`."
        )
    return Wiring(roles, tuple(states), named_logits or _logits(graph, states, roles))


def _read_map(
    graph: Graph, by_user: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str], str | None]:
    inputs, outputs = [t.id for t in graph.inputs], [t.id for t in graph.outputs]
    roles, pairs, logits = {}, {}, None
    for key, value in by_user.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise OnnxscopeError(f"The wiring maps names to names, not {key!r} to {value!r}.")
        name, source = (value, key) if value in inputs and key not in inputs else (key, value)
        if name == LOGITS and source in outputs:
            logits = source
        elif name not in inputs and name != LOGITS:
            raise OnnxscopeError(f"The model has no input {name!r}.{did_you_mean(name, inputs)}")
        elif source in outputs:
            pairs[name] = source
        elif source in ROLES and name != LOGITS:
            roles[name] = source
        else:
            raise OnnxscopeError(
                f"{source!r} is no output of the model, and none of {join_words(ROLES)}."
                f"{did_you_mean(source, [*outputs, *ROLES])}"
            )
    return roles, pairs, logits


def _states(
    graph: Graph, free: Sequence[Tensor], by_user: Mapping[str, str], logits: str | None
) -> list[State]:
    """Names decide before the graph does, since they are what a user's own loop goes by."""
    caches = {cache.past: cache for cache in caches_of(graph)}
    pairs: dict[str, tuple[str, PairedBy]] = {n: (o, "map") for n, o in by_user.items()}
    pasts = [t for t in free if t.id in caches or t.id in pairs or is_float(declared_dtype(t))]

    def fitting(past: Tensor) -> list[str]:
        taken = {logits, *(present for present, _ in pairs.values())}
        others = (t for t in graph.outputs if t.id not in taken and LOGITS not in t.name.lower())
        return [output.id for output in others if may_have_same_type(past, output)]

    for past in (t for t in pasts if t.id not in pairs):
        if len(named := [id for id in fitting(past) if _are_named_alike(past.id, id)]) == 1:
            pairs[past.id] = named[0], "name"
        elif (output := output_by_name(graph, past)) and output in fitting(past):
            pairs[past.id] = output, "name"
    pasts = [t for t in pasts if t.id in caches or t.id in pairs or not _is_further(t)]
    for past in (t for t in pasts if t.id not in pairs):
        if made := continuations(graph, [past.id], fitting(past)):
            pairs[past.id] = made[past.id], "graph"
    for past in (t for t in pasts if t.id not in pairs and not is_encoders(t.id)):
        rivals = [t for t in pasts if t.id not in pairs and fitting(t) == fitting(past)]
        if len(rivals) == len(fitting(past)):
            # Where the graph has paired all others, the one that is left is no guess.
            hows = {how for _, how in pairs.values()}
            is_left = len(rivals) == 1 and hows == {"graph"}
            pairs[past.id] = fitting(past)[0], "graph" if is_left else "order"
    ids = [tensor.id for tensor in graph.inputs if "int" in declared_dtype(tensor)]
    states, from_ids = [], set(downstream(graph, ids, _reads_values))
    buffers = {buffer.past: buffer for buffer in buffers_of(graph)}
    for past in (t for t in pasts if t.id in pairs or t.id in caches):
        present, paired_by = pairs.get(past.id, _UNPAIRED)
        cache = caches.get(past.id)
        is_constant = not cache.grows if cache else is_encoders(past.id)
        is_constant &= present not in from_ids  # "memory" also names a model's own past.
        if present or is_constant:
            usual = (cache or buffers[past.id]).axis if cache or past.id in buffers else None
            axis = token_axis(graph, past, present, usual)
            states.append(State(past.id, present, axis, paired_by, is_constant, past.id in buffers))
    return states


def _reads_values(node: Node, position: int) -> bool:
    return node not in SHAPE_OPS


def _is_further(tensor: Tensor) -> bool:
    return role_of(tensor.name) == "mask" or is_encoders(tensor.name) or "embed" in tensor.name


def _are_named_alike(past: str, present: str) -> bool:
    return _stem(past) == _stem(present) and not any(map(_BY_PLACE.fullmatch, (past, present)))


def _stem(name: str) -> tuple[str, ...]:
    words = words_of(_KEY_VALUES.sub("_", name))
    return tuple(word for word in words if word not in _TENSES)


def _roles(
    graph: Graph, inputs: Sequence[Tensor], states: Sequence[State], by_user: Mapping[str, str]
) -> dict[str, str]:
    caches = tuple(Cache(s.past, s.present, s.axis or 0, not s.is_constant) for s in states)
    decoder = decoder_around(graph, caches)
    known = {}
    if decoder:
        known = {
            decoder.mask: "mask",
            decoder.past_length: "past_length",
            decoder.cache_flag: "cache_flag",
            decoder.last_positions: "last_position",
            decoder.total_length: "total_length",
        }
    roles = {t.id: role for t in inputs if (role := known.get(t.id) or _role_by_name(t, known))}
    ids = [t for t in inputs if t.id not in roles and "int" in declared_dtype(t)]
    rows = {t.id: max(table_rows(graph, t.id), default=0) for t in ids}
    if "tokens" not in by_user.values():
        words = {dim for t in graph.outputs for dim in declared_shape(t)[-1:]}
        likeliest = [
            *(t.id for t in ids if role_of(t.name) == "token"),
            *(id for id, number in rows.items() if number in words),
            *(id for id in rows if len(rows) == 1 or (decoder and id == decoder.tokens)),
        ]
        roles |= dict.fromkeys(likeliest[:1], "tokens")
    taken = {**roles, **by_user}
    for tokens in (graph.tensor(id) for id, role in taken.items() if role == "tokens"):
        if any(not isinstance(dim, int) for dim in declared_shape(tokens)[-1:]):
            # One number cannot be the positions of several tokens. It may be the first's or the last's.
            for tensor in (
                t for t in inputs if roles.get(t.id) == "positions" and is_one_integer(t)
            ):
                roles[tensor.id] = "counter"
        unnamed = [t for t in inputs if t.id not in taken and not role_of(t.name)]
        by_use = {t.id: role_by_use(graph, t, tokens) for t in unnamed if not _is_further(t)}
        for id, role in by_use.items():  # Of two that are used alike, either may be meant.
            if role and [*by_use.values(), *taken.values()].count(role) == 1:
                roles[id] = role
    return roles


def _role_by_name(tensor: Tensor, known: Mapping[str | None, str]) -> str | None:
    role, name = role_of(tensor.name), tensor.name.lower()
    if role == "mask":
        has_own = any(id and own == "mask" for id, own in known.items())
        is_other = is_encoders(name) or (has_own and len(declared_shape(tensor)) == 2)
        return "ones" if is_other else "mask"
    if "int" not in declared_dtype(tensor):
        return None
    if re.search(r"(past|cache).*len|offset|start_pos|n_past", name):
        return "past_length"
    return {"position": "positions", "type": "zeros"}.get(role or "")


def table_rows(graph: Graph, id: str) -> list[int]:
    """The rows of each table that an input indexes."""
    return [lookup.rows for lookup in lookups_by(graph, id)]


def _logits(graph: Graph, states: Sequence[State], roles: Mapping[str, str]) -> str:
    presents = {state.present for state in states}
    others = [t for t in graph.outputs if t.id not in presents and is_float(declared_dtype(t))]
    others = [t for t in others if len(declared_shape(t)) <= 3]
    named = [t for t in others if re.search("logit|prob|score", t.name, re.IGNORECASE)]
    words = {
        rows for id, role in roles.items() if role == "tokens" for rows in table_rows(graph, id)
    }
    wide = [t for t in others if not words.isdisjoint(declared_shape(t))]
    if chosen := named or next((found for found in (others, wide) if len(found) == 1), []):
        return chosen[0].id
    raise OnnxscopeError(
        f"Cannot tell which output of {graph.name!r} holds the logits. "
        "Name it with --map logits=OUTPUT, or in Python with `wiring=`."
    )


def cannot_feed(graph: Graph, left: Sequence[Tensor]) -> str:
    names = [f"{tensor.name!r} ({tensor.declared})" for tensor in left[:_MOST_NAMED]]
    names += [f"{len(left) - _MOST_NAMED} more"] if len(left) > _MOST_NAMED else []
    return (
        f"Cannot tell the wiring of {graph.name!r}: nothing feeds {join_words(names)}. "
        "Give an input that stays the same, such as an encoder's output, after the prompt "
        "(`inputs=` in Python). For any other, give --map INPUT=OUTPUT or --map INPUT=ROLE "
        f"(`wiring=`), with a role among {join_words(ROLES)}."
    )
