"""One inference, and the questions that other packages ask of it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from onnxscope.graph import Graph, ValueType
from onnxscope.shapes.algebra import Dim, Symbol, complexity, evaluate, of_atom, substitute
from onnxscope.shapes.binding import Binding, InputDims, InputShapes, Settings
from onnxscope.shapes.constraints import Constraint, by_symbol
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.inference import Inference
from onnxscope.shapes.limits import Limits, distinct, limits_of, sizes_near
from onnxscope.shapes.meant_sizes import silent_constraints, without_lucky_broadcast
from onnxscope.shapes.tracing import DimTrace, trace_dims

_EXAMPLE_SIZE = 8
# `min(sequence, 512)` is short, and tells where a limit comes from.
_MOST_LEFT_ALONE = 3


class Analysis:
    """`facts` has each tensor's symbolic dims, by id, at every depth.

    `branches` names, by node id, the branch to assume for an If that the shapes do not decide.
    """

    def __init__(
        self,
        graph: Graph,
        settings: Settings | None = None,
        *,
        branches: Mapping[str, str] | None = None,
    ) -> None:
        self.graph = graph
        self.inputs = InputDims(graph)
        self.binding: Binding = self.inputs.bind({} if settings is None else settings)
        given = self.inputs.facts(self.binding)
        # The walk raises these as it learns.
        self._least = {
            name: min(s.least for s in d.symbols) for name, d in self.inputs.symbols.dims.items()
        }
        self.inference = Inference(graph, self.inputs.symbols)
        self.inference.assumed_branches.update(branches or {})
        self.inference.walk(graph, given)
        self.facts, self.constraints = self.inference.facts, self.inference.constraints
        self.symbols = self.inference.symbols.entries

    @cached_property
    def input_constraints(self) -> list[Constraint]:
        """Those that always apply, and depend on input dims alone, without repeats."""
        return distinct(self.constraints, self._least)

    @cached_property
    def meant_constraints(self) -> list[Constraint]:
        """The same, less the sizes that pass only because a 1 broadcasts or a -1 makes up for them.

        If that leaves no size at all, the model relies on those, and they are allowed.
        """
        constraints = map(without_lucky_broadcast, self.input_constraints)
        meant = [*constraints, *distinct(silent_constraints(self), self._least)]
        if meant == self.input_constraints or sizes_near(self._example_sizes, meant) is None:
            return self.input_constraints
        places = {node.id: at for at, node in enumerate(self.graph.walk())}
        return sorted(meant, key=lambda constraint: places[constraint.node])

    @cached_property
    def clashes(self) -> list[Constraint]:
        """The constraints that fail whatever the unbound dims are, in running order."""
        return [c for c in distinct(self.constraints, self.symbols) if c.holds() is False]

    @cached_property
    def limits(self) -> dict[str, Limits]:
        """For each unbound input dim."""
        return self._limits(self.meant_constraints) if self._least else {}

    @cached_property
    def trace(self) -> DimTrace:
        """The same inference, with every dim's history."""
        return trace_dims(self.graph, binding=self.binding)

    @cached_property
    def unbound(self) -> "Analysis":
        return Analysis(self.graph) if self.binding else self

    @cached_property
    def types(self) -> dict[str, ValueType]:
        """Every tensor's type, with its dims in their shortest form."""
        # A shape must be true wherever the model runs, also at sizes that were not meant.
        is_same = self.meant_constraints is self.input_constraints
        running = self.limits if is_same else self._limits(self.input_constraints)
        within = {
            name: of_atom(Symbol(name, limits.min, math.inf if limits.max is None else limits.max))
            for name, limits in running.items()
        }
        shared: dict[object, ValueType] = {}
        types, nothing = {}, Facts()
        for id in self.graph.all_tensors:
            facts = self.facts.get(id, nothing)
            key = (facts.dtype, facts.shape) if facts.kind == "tensor" else id
            if key not in shared:
                shape = facts.shape and tuple(_shortest(dim, within) for dim in facts.shape)
                shared[key] = replace(facts, shape=shape).to_type()
            types[id] = shared[key]
        return types

    def sizes_of(self, shapes: InputShapes) -> dict[str, int]:
        """The symbols' sizes, given the inputs' shapes."""
        return self.inputs.sizes_of(shapes)

    def input_axes(self, name: str) -> dict[str, int]:
        """By input, the axis whose size is this symbol."""
        shapes = ((t.name, self.facts[t.id].shape or ()) for t in self.graph.inputs)
        return {
            input: at for input, shape in shapes for at, d in enumerate(shape) if str(d) == name
        }

    def shape_at(self, tensor: str, sizes: Mapping[str, int]) -> tuple[int | None, ...] | None:
        shape = self.facts[tensor].shape if tensor in self.facts else None
        return None if shape is None else tuple(evaluate(dim, sizes) for dim in shape)

    def violated(self, sizes: Mapping[str, int]) -> list[Constraint]:
        """What these sizes are sure to break, in running order. Only the first is sure to be met."""
        return [c for c in self.input_constraints if c.holds(sizes) is False]

    def misfits(self, sizes: Mapping[str, int]) -> list[Constraint]:
        """The same, and also what these sizes break in silence."""
        return [c for c in self.meant_constraints if c.holds(sizes) is False]

    def nearest_sizes(
        self, wanted: Mapping[str, int] | None = None, *, fixed: Iterable[str] = ()
    ) -> dict[str, int] | None:
        """A size for every unbound input dim that breaks no known constraint, close to `wanted`."""
        return sizes_near({**self._example_sizes, **(wanted or {})}, self.meant_constraints, fixed)

    @property
    def _example_sizes(self) -> dict[str, int]:
        return {n: 2 if self.symbols[n].axis == 0 else _EXAMPLE_SIZE for n in self._least}

    def _limits(self, constraints: list[Constraint]) -> dict[str, Limits]:
        about = by_symbol(constraints)
        return {name: limits_of(name, least, about[name]) for name, least in self._least.items()}


def _shortest(dim: Dim, within: Mapping[str, Dim]) -> Dim:
    """A limit that a later node revealed can settle the `min` and `max` of an earlier dim."""
    if complexity(dim) <= _MOST_LEFT_ALONE:
        return dim
    try:
        return min(dim, substitute(dim, within), key=complexity)
    except ArithmeticError:
        return dim
