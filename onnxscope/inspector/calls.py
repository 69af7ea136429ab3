"""Tells apart the calls of a module that runs several times, so that boxes form no cycle."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from onnxscope.graph import Node
from onnxscope.graph.analysis import Scope, reachable

Member = TypeVar("Member", bound=Hashable)

_LATER_CALL = re.compile(r"(.+)_([1-9]\d{0,5})")


def numbered_calls(scopes: Mapping[Node, Scope]) -> dict[Node, tuple[Scope, ...]]:
    """For each node, the scope of each call around it, outermost first.

    TorchScript numbers only the last part of a scope: the second call of `attention` is
    `attention_1`, but the `query` in it is `attention/query_1`, as if it were in the first.
    """
    distinct = set(scopes.values())
    parents = {scope[:end] for scope in distinct for end in range(len(scope))}
    modules = parents | distinct
    calls: dict[Scope, tuple[Scope, int]] = {}
    counts: dict[Scope, int] = {}
    for scope in {scope for node, scope in scopes.items() if node.id.startswith("/")} - parents:
        match = _LATER_CALL.fullmatch(scope[-1]) if scope else None
        if match and (module := (*scope[:-1], match[1])) in modules:
            calls[scope] = module, int(match[2])
            counts[module] = max(counts.get(module, 1), int(match[2]) + 1)

    def around(scope: Scope) -> tuple[Scope, ...]:
        module, call = calls.get(scope, (scope, 0))
        found = []
        for end in range(1, len(scope)):
            # Unless each outer call has the same number of inner ones, the name is left as it is.
            each, rest = divmod(counts.get(module, 1), counts.get(scope[:end], 1))
            outer = 0 if rest else call // each
            found.append((*scope[: end - 1], scope[end - 1] + (f"_{outer}" if outer else "")))
        return (*found, scope) if scope else ()

    known = {scope: around(scope) for scope in distinct}
    return {node: known[scope] for node, scope in scopes.items()}


def acyclic_parts(
    members: Iterable[Member],
    owner: Callable[[Member], Hashable],
    sources: Callable[[Member], Iterable[Member]],
) -> list[list[Member]]:
    """The members by owner, with a new part wherever a path leaves an owner and comes back.

    `members` must be in running order. Sources that are not among them are ignored.
    """
    parts: list[list[Member]] = []
    readers: list[set[int]] = []
    newest: dict[Hashable, int] = {}
    part_of: dict[Member, int] = {}
    for member in members:
        key = owner(member)
        read = {part_of[source] for source in sources(member) if source in part_of}
        part = newest.get(key)
        if part is not None and readers[part]:
            added = {other for other in read if other != part and part not in readers[other]}
            if added and not added.isdisjoint(reachable(readers[part], readers.__getitem__)):
                part = None
        if part is None:
            part = newest[key] = len(parts)
            parts.append([])
            readers.append(set())
        parts[part].append(member)
        part_of[member] = part
        for other in read - {part}:
            readers[other].add(part)
    return parts
