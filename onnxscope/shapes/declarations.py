"""The declarations in a file that contradict inference."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from onnxscope.graph import Graph, Tensor, ValueType
from onnxscope.graph.analysis import downstream
from onnxscope.shapes.algebra import Dim, bare, evaluate, parse, symbols_of
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.sample_sizes import Sizes, plausible_sizes

# Sizes that differ from each other, so that two dims do not agree by chance.
_SAMPLES = ((2, 3), (37, 12), (301, 47))


@dataclass(frozen=True, slots=True)
class Contradiction:
    """What the file declares of a tensor, and what it is. `axis` is set for the aspect "dim"."""

    tensor: str
    aspect: Literal["kind", "dtype", "rank", "dim"]
    declared: ValueType
    inferred: ValueType
    axis: int | None = None


def contradictions(analysis: Analysis) -> list[Contradiction]:
    """In running order. A dim counts only if sizes were found at which the two differ."""
    analysis = analysis.unbound
    comparer = _Comparer(analysis)
    doubtful = downstream_of_clashes(analysis)
    found = []
    for graph in _live_graphs(analysis, analysis.graph):
        declarations = graph.declarations
        for tensor in graph.tensors.values() if declarations else ():
            declared = declarations.get(tensor.name)
            is_checked = tensor.kind not in ("input", "missing") and tensor not in graph.defaults
            if declared and is_checked and tensor.id not in doubtful:
                found.append(comparer.compare(tensor.id, declared))
    return [contradiction for contradiction in found if contradiction]


def has_own_shape(tensor: Tensor) -> bool:
    """Whether it is a Constant node's value, whose shape is read from the node, however declared.

    onnxruntime-genai's builder declares all of its constants as scalars.
    """
    is_result = tensor in tensor.graph.root.outputs
    return tensor.producer is not None and tensor.producer.is_constant and not is_result


def downstream_of_clashes(analysis: Analysis) -> Collection[str]:
    """The tensors that come after a node that is sure to fail. Their shapes mean little."""
    failing = [analysis.graph.node(clash.node) for clash in analysis.clashes]
    spoiled = [id for node in failing for id in node.outputs]
    spoiled += [id for node in failing for inner in node.bodies.values() for id in inner.tensors]
    return set(downstream(analysis.graph, spoiled)) if spoiled else ()


def _live_graphs(analysis: Analysis, graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for name, body in node.bodies.items() if node.bodies else ():
            if analysis.inference.branches.get(node.id, name) == name:
                yield from _live_graphs(analysis, body)


class _Comparer:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._verdicts: dict[tuple[object, Dim], bool] = {}
        self._samples: list[Sizes] | None = None

    def compare(self, id: str, declared: ValueType) -> Contradiction | None:
        facts = self._analysis.facts.get(id)
        if facts is None or (facts.kind == "tensor" and facts.dtype is None):
            return None
        if facts.kind != declared.kind:
            is_wrapped = "optional" in (facts.kind, declared.kind)
            return None if is_wrapped else Contradiction(id, "kind", declared, facts.to_type())
        if declared.dtype and facts.dtype and declared.dtype != facts.dtype:
            return Contradiction(id, "dtype", declared, facts.to_type())
        tensor = self._analysis.graph.tensor(id)
        if declared.shape is None or facts.shape is None or has_own_shape(tensor):
            return None
        if len(declared.shape) != len(facts.shape):
            return Contradiction(id, "rank", declared, facts.to_type())
        # Optimum declares a branch's outputs as the If's own, with dims that cover both branches.
        owner, said_dims = tensor.graph.owner, declared.shape
        if owner and owner.standard_op == "If" and tensor in tensor.graph.outputs:
            said_dims = tuple(said if isinstance(said, int) else None for said in said_dims)
        for axis, (said, dim) in enumerate(zip(said_dims, facts.shape, strict=True)):
            if said is not None and said != dim:
                if (said, dim) not in self._verdicts:
                    self._verdicts[said, dim] = self._can_differ(said, bare(dim))
                if self._verdicts[said, dim]:
                    return Contradiction(id, "dim", declared, facts.to_type(), axis)
        return None

    def _can_differ(self, said: int | str, dim: Dim) -> bool:
        meant = said if isinstance(said, int) else parse(said, self._analysis.inputs.spellings)
        if meant is None or meant == dim:
            return False
        if not symbols_of(meant, dim):
            return True
        pairs = [(evaluate(meant, sizes), evaluate(dim, sizes)) for sizes in self._sizes()]
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)

    def _sizes(self) -> list[Sizes]:
        if self._samples is None:
            names = list(self._analysis.limits)
            wanted = (
                {n: first + at * gap for at, n in enumerate(names)} for first, gap in _SAMPLES
            )
            found = (plausible_sizes(self._analysis, sizes) for sizes in wanted)
            self._samples = [sizes for sizes in found if sizes]
        return self._samples
