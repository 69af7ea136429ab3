"""Any nodes of a run as a model of their own, with their true inputs and outputs."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, reduce

import numpy as np

from onnxscope.findings import Edit
from onnxscope.graph import Dim, Graph, Iterations, Node, Tensor, ValueType
from onnxscope.graph.analysis import Dependence, dependence_of, reachable
from onnxscope.runtime import Run
from onnxscope.shapes import MOST_VALUES, Analysis
from onnxscope.transforms import (
    apply_edits,
    boundary,
    nested_in,
    standalone_model,
    with_inputs_stored,
)
from onnxscope.verification import Array, as_table

# What an .npz holds without pickling, and every runtime's reader knows.
_PLAIN_DTYPES = re.compile(r"bool|string|u?int(8|16|32|64)|float(16|32|64)")
_PLAIN_EXPRESSION = re.compile(r"[\w +*-]+")
_OPAQUE = "size_"  # Starts the name of a dim whose formula a runtime would not read.


class Form(IntEnum):
    """How much of its context a part keeps. Each form keeps what those before it keep."""

    STATIC = 0  # Every dim is a number, and sizes that the model computes are constants.
    COMPUTED = 1  # Computed sizes are fed.
    DYNAMIC = 2  # Dims that may vary in the model are declared so.
    DECLARED = 3  # The file's own declarations stay.


@dataclass(frozen=True, slots=True)
class Part:
    """Nodes of one graph. `loosened` constants are fed, and `exposed` tensors become outputs.

    A `closed` part keeps to itself the tensors that it reads, even if other nodes read them too.
    """

    nodes: frozenset[Node]
    form: Form
    loosened: frozenset[str] = frozenset()
    exposed: frozenset[str] = frozenset()
    closed: bool = False
    keeps_constants: bool = True  # Otherwise a Constant node becomes an initializer.


@dataclass(frozen=True, eq=False)
class Case:
    """A model to give to the runtime. `ids` has, by name, the tensor that each output stands for.

    Two cases with the same `key` are the same model. `owners` are the op types, from the inside
    out, in whose subgraphs the runtime gets the nodes.
    """

    graph: Graph
    feeds: Mapping[str, Array]
    ids: Mapping[str, str]
    nodes: Sequence[Node] = ()
    key: object = field(default_factory=object)
    owners: tuple[str, ...] = ()

    @property
    def given(self) -> Graph:
        """The model as the runtime gets it."""
        return reduce(nested_in, self.owners, self.graph)


class Cutter:
    """Cuts parts out of one graph of a run, at one iteration of the loops around it.

    `replaced` nodes were found faulty: what they give comes from onnxruntime. `edits` are made to
    every part, to get past a version that the runtime refuses. Every part is nested in the `owners`.
    """

    def __init__(self, run: Run, graph: Graph, iterations: Iterations = ()) -> None:
        self.run, self.graph, self.iterations = run, graph, iterations
        self.nodes = [node for node in graph.nodes if not node.is_constant]
        self.position = {node: at for at, node in enumerate(graph.nodes)}
        self.replaced: set[Node] = set()
        self.edits: tuple[Edit, ...] = ()
        self.owners: tuple[str, ...] = ()
        self._dependence = dependence_of(graph)
        self._readers: dict[str, list[Node]] = {}
        for node in graph.nodes:
            for id in node.reads:
                self._readers.setdefault(id, []).append(node)

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.run.graph)

    def inside(self, body: Graph, iterations: Iterations, run: Run | None = None) -> "Cutter":
        """`run` is another run of the model, for a branch that this one did not take."""
        inner = Cutter(run or self.run, body, iterations)
        inner.edits, inner.analysis, inner.owners = self.edits, self.analysis, self.owners
        return inner

    def value(self, id: str) -> Array:
        return self.run[self.graph.tensor(id).at(self.iterations)]

    def type(self, id: str) -> ValueType:
        return self.run.type(self.graph.tensor(id).at(self.iterations))

    def has_value(self, id: str) -> bool:
        return bool(id) and self.graph.tensor(id).at(self.iterations) in self.run

    def bytes_made(self, node: Node) -> int:
        return sum(self.value(id).nbytes for id in node.outputs if self.travels(id))

    def travels(self, id: str) -> bool:
        """Whether a tensor's value can pass between us and the runtime."""
        if not self.has_value(id):
            return False
        found = self.type(id)
        return found.kind == "tensor" and bool(_PLAIN_DTYPES.fullmatch(found.dtype or ""))

    def is_constant(self, id: str) -> bool:
        return self._dependence[id] == Dependence.CONSTANT and id not in self.run.given

    def is_size(self, id: str) -> bool:
        """Whether it is a short list of numbers that follow from the inputs' shapes alone."""
        if self._dependence[id] != Dependence.SIZES or not self.travels(id):
            return False
        shape = self.value(id).shape
        return len(shape) <= 1 and math.prod(shape) <= MOST_VALUES

    def ordered(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def makers(self, node: Node) -> list[Node]:
        found = map(self.graph.producer, node.reads)
        return [maker for maker in found if maker in self.position and not maker.is_constant]

    def tied(self, node: Node) -> list[Node]:
        """The node with those that it shares a sequence or the like with. No cut can part them."""

        def ties(node: Node) -> Iterable[Node]:
            for id in (*node.reads, *filter(None, node.outputs)):
                maker = self.graph.producer(id)
                if maker in self.position and not maker.is_constant and not self.travels(id):
                    yield from (maker, *self._readers.get(id, ()))

        return list(reachable([node], ties))

    def whole(self, graph: Graph | None = None) -> Case:
        """The user's model as it is, or a changed one that should give the same outputs."""
        outputs = {tensor.name: tensor.id for tensor in self.graph.outputs}
        ids = {name: id for name, id in outputs.items() if self._returns(id)}
        graph = graph or self.graph
        taken = {tensor.name for tensor in (*graph.inputs, *graph.defaults)}
        feeds = {name: value for name, value in self.run.inputs.items() if name in taken}
        return Case(graph, feeds, ids, self.nodes)

    def cut(self, part: Part) -> Case:
        members = {tied for node in part.nodes for tied in self.tied(node)}
        # A Constant stays a node, since an importer may treat an initializer otherwise.
        read = {id for node in members for id in node.reads} - part.loosened
        makers = map(self.graph.producer, read if part.keeps_constants else ())
        constants = {maker for maker in makers if maker in self.position and maker.is_constant}
        nodes = self.ordered(members | constants)
        entering = boundary(nodes, fed={*self.run.given, *part.loosened})[0]
        stored = [t for t in entering if t.id not in part.loosened and self._is_stored(t, part)]
        inputs = {
            t: self._input_type(t, Form.STATIC if t in stored else part.form) for t in entering
        }
        outputs = {t: self._output_type(t, part.form) for t in self._leaving(members, part)}
        made = [id for node in nodes for id in node.outputs if id]
        declared = part.form == Form.DECLARED and any(
            tensor.declared for tensor in map(self.graph.tensor, made) if tensor not in outputs
        )
        graph = standalone_model(nodes, inputs, outputs, {}, declarations=declared)
        graph = with_inputs_stored(graph, {tensor.name: self.value(tensor.id) for tensor in stored})
        key = (self.iterations, *nodes, *inputs.items(), *outputs.items(), *stored, declared)
        return Case(
            apply_edits(graph, {}, self.edits)[0],
            {t.name: self.value(t.id) for t in entering if t not in stored},
            {tensor.name: tensor.id for tensor in outputs if self._returns(tensor.id)},
            self.ordered(members),
            (key, self.owners),
            self.owners,
        )

    def stored_sizes(self, nodes: Collection[Node]) -> list[Node]:
        """The replaced nodes that computed sizes, which these nodes now read as constants."""
        sizes = (id for node in nodes for id in node.reads if self.is_size(id))
        return [maker for maker in map(self.graph.producer, sizes) if maker in self.replaced]

    def loses_formulas(self, node: Node) -> bool:
        """Whether its outputs, when they are fed, have dims that are no longer tied to the inputs."""
        types = (self.analysis.types.get(id, ValueType()) for id in node.outputs)
        dims = (dim for found in types for dim in found.shape or () if isinstance(dim, str))
        symbols = self.analysis.symbols
        return any(dim not in symbols and not _PLAIN_EXPRESSION.fullmatch(dim) for dim in dims)

    def _returns(self, id: str) -> bool:
        """A ZipMap's rows cannot be fed, but can come back as a table."""
        if self.travels(id):
            return True
        is_list = self.has_value(id) and self.type(id).kind == "sequence"
        return is_list and isinstance(as_table(self.value(id)), np.ndarray)

    def _is_stored(self, tensor: Tensor, part: Part) -> bool:
        """Many runtimes fold constants and sizes, and cannot take them as inputs."""
        if self.is_constant(tensor.id):
            return True
        is_fixed = part.form == Form.STATIC or tensor.producer in self.replaced
        return is_fixed and self.is_size(tensor.id)

    def _leaving(self, members: Collection[Node], part: Part) -> Iterable[Tensor]:
        """What the rest of the model needs. Exposing more would keep the runtime from fusing."""
        ends = {tensor.id for tensor in self.graph.outputs} | part.exposed
        for node in self.ordered(members):
            made = [id for id in node.outputs if id]
            is_idle = not any(id in ends or id in self._readers for id in made)
            for id in made:
                inside = [reader in members for reader in self._readers.get(id, ())]
                if (
                    is_idle
                    or id in ends
                    or not (any(inside) if part.closed and inside else all(inside))
                ):
                    yield self.graph.tensor(id)

    def _input_type(self, tensor: Tensor, form: Form) -> ValueType:
        seen, declared = self.type(tensor.id), tensor.declared
        if form < Form.DYNAMIC or seen.shape is None:
            return seen
        is_fed = tensor.kind == "input" and tensor.graph.parent is None
        # Past a faulty node, the runtime might have known more than the file declares.
        is_kept = form == Form.DECLARED and tensor.producer not in self.replaced
        if declared and (is_fed or (is_kept and declared.shape is not None)):
            return declared
        inferred = self.analysis.types.get(tensor.id, ValueType()).shape
        if inferred is None or len(inferred) != len(seen.shape):
            return seen
        return ValueType(seen.dtype, tuple(map(self._dim, inferred, seen.shape)))

    def _dim(self, inferred: Dim, seen: Dim) -> Dim:
        """A dim that follows from the inputs keeps its formula, for runtimes that reason with it."""
        if not isinstance(inferred, str):
            return None if inferred is None else seen
        symbols = self.analysis.symbols
        if inferred in symbols and symbols[inferred].origin == "input":
            return symbols[inferred].declared or inferred
        return (
            inferred
            if _PLAIN_EXPRESSION.fullmatch(inferred)
            else _OPAQUE + re.sub(r"\W+", "_", inferred)
        )

    def _output_type(self, tensor: Tensor, form: Form) -> ValueType:
        """Sizes are left open, so that a wrong one is seen as a result and not as a refusal."""
        if form == Form.DECLARED and tensor.declared:
            return tensor.declared
        seen = self.type(tensor.id)
        return seen if seen.shape is None else ValueType(seen.dtype, (None,) * len(seen.shape))
