"""Why dims are unresolved, grouped by where the doubt began."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from onnxscope.display import count, join_words, shell_word
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Graph
from onnxscope.shapes.algebra import symbols_of
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.facts import Facts, is_integer, is_small
from onnxscope.shapes.symbols import DimSymbol, Origin

_Key = tuple[Origin, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    """One reason why shapes are not all numbers, and how many `tensors` it affects.

    It begins at `tensor`: an input, or an output of `node`. `symbols` are those that it explains.
    """

    origin: Origin
    tensor: str
    node: str | None
    symbols: tuple[str, ...]
    tensors: int
    message: str
    advice: str | None

    def __str__(self) -> str:
        return f"{self.message}; {self.advice}" if self.advice else self.message

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return {**asdict(self), "symbols": list(self.symbols)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Cause":
        """Internal: the inverse of `to_dict`."""
        fields = {name: data[name] for name in cls.__slots__}
        return cls(**{**fields, "symbols": tuple(data["symbols"])})

    def as_finding(self, graph: Graph, symbols: Mapping[str, DimSymbol]) -> Finding:
        """Internal: the cause as a warning."""
        place = graph.node(self.node).place() if self.node else {}
        if self.node:
            source = graph.node(self.node).as_source()
        elif self.symbols and symbols[self.symbols[0]].origin == "input":
            source = Source("input_dim", self.tensor, axis=symbols[self.symbols[0]].axis)
        else:
            source = Source("input", self.tensor)
        return Finding(
            kind="unresolved_shape",
            severity="warning",
            message=self.message,
            sources=(source,),
            fix=Fix(self.advice) if self.advice else None,
            **place,
        )


def causes(analysis: Analysis, *, still: bool = False) -> tuple[Cause, ...]:
    """Input dims first, and otherwise in running order. `still` words them as left by a binding."""
    lost = _lost_tensors(analysis)
    keys: dict[str, _Key] = {}
    for name, symbol in analysis.symbols.items():
        if symbol.origin == "input":
            keys[name] = "input", name
        elif symbol.origin == "no_rule" and symbol.tensor in lost:
            keys[name] = lost[symbol.tensor]
        elif analysis.graph.producer(symbol.tensor):  # Otherwise it is what a Loop carries.
            keys[name] = symbol.origin, symbol.node or ""

    affected: Counter[_Key] = Counter(dict.fromkeys(keys.values(), 0))
    for shape, number in Counter([facts.shape for facts in analysis.facts.values()]).items():
        for key in {keys[s.name] for s in symbols_of(*shape or ()) if s.name in keys}:
            affected[key] += number
    affected.update(
        key for id, key in lost.items() if _has_no_rank(analysis.facts.get(id, Facts()))
    )
    explained: dict[_Key, list[str]] = {}
    for name, key in keys.items():
        explained.setdefault(key, []).append(name)
    found = [_cause(analysis, key, explained.get(key, []), n, still) for key, n in affected.items()]
    return tuple(sorted(found, key=lambda cause: cause.node is not None))


def _has_no_rank(facts: Facts) -> bool:
    return facts.kind == "tensor" and facts.shape is None


def _lost_tensors(analysis: Analysis) -> dict[str, _Key]:
    """For what inference lost track of, the input or the first node at which it did."""
    graph, facts, gaps = analysis.graph, analysis.facts, analysis.inference.gaps
    lost: dict[str, _Key] = {
        t.id: ("no_rule", t.id) for t in graph.inputs if _has_no_rank(facts[t.id])
    }
    spreads = dict(lost)  # A rank or a size's value that is missing makes later nodes give up too.
    for node in graph.walk() if gaps or lost else ():
        reads = (graph.tensor(id).origin.id for id in node.reads)
        inherited = next((spreads[id] for id in reads if id in spreads), None)
        for id in filter(None, node.outputs):
            made = facts.get(id, Facts())
            if node.id in gaps or _has_no_rank(made):
                lost[id] = inherited or ("no_rule", node.id)
            holds_sizes = is_integer(made.dtype) and (
                node.standard_op == "Shape" or is_small(made.shape)
            )
            if _has_no_rank(made):
                spreads[id] = lost[id]
            elif inherited and holds_sizes and not made.is_constant:
                spreads[id] = inherited
    return lost


def _cause(analysis: Analysis, key: _Key, symbols: list[str], number: int, still: bool) -> Cause:
    (origin, name), graph = key, analysis.graph
    affects = f"affects {count(number, 'tensor')}"
    node, advice = None, None
    if origin == "input":
        symbol = analysis.symbols[name]
        tensor, spelling = symbol.tensor, symbol.declared or name
        message = f"`{spelling}` is {'still ' if still else ''}unbound and {affects}"
        advice = f"add `--set {shell_word(spelling if '=' not in spelling else name)}=N`"
    elif name in analysis.facts and any(given.id == name for given in graph.inputs):
        origin, tensor = "input", name
        message = f"the input `{name}` declares no shape, which {affects}"
        advice = f"add `--set {shell_word(name)}=N,N,...`"
    else:
        node, op = name, graph.node(name).op_type
        first = next(filter(None, graph.node(name).outputs), "")
        tensor = analysis.symbols[symbols[0]].tensor if symbols and origin == "data" else first
        if origin == "data":
            names = join_words(f"`{symbol}`" for symbol in symbols)
            verb = "depends" if len(symbols) == 1 else "depend"
            message = f"{names} {verb} on the values that reach {op} `{name}`, which {affects}"
        else:
            why = analysis.inference.gaps.get(name, "an operand's rank is unknown")
            message = f"shapes are unknown from {op} `{name}` on, which {affects}: {why}"
    return Cause(
        origin=origin,
        tensor=tensor,
        node=node,
        symbols=tuple(symbols),
        tensors=number,
        message=message,
        advice=advice,
    )
