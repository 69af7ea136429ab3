"""The walk over a graph: it applies each node's rule, and keeps symbols and constraints."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.errors import ModelError
from onnxscope.graph import Graph, Node, summarize_stored
from onnxscope.graph.analysis import operands
from onnxscope.graph.io import MissingWeightError
from onnxscope.incomplete import BUGS, report_incomplete
from onnxscope.shapes import rules
from onnxscope.shapes.algebra import Dim, Expr, bare, raise_least
from onnxscope.shapes.constraints import Constraint, Relation, Side, decide
from onnxscope.shapes.dependence import SizeOrigins
from onnxscope.shapes.facts import MOST_VALUES, Facts
from onnxscope.shapes.step import RULES, Step, UndecidedError
from onnxscope.shapes.symbols import Origin, SymbolTable

_NOTHING = Facts()
_NOUNS = {"NonMaxSuppression": "boxes", "ConcatFromSequence": "joined", "ConstantOfShape": "filled"}


class Inference:
    """`facts` covers every tensor at every depth, by id.

    `constraints` are those that do not hold at every size, in running order. `gaps` says for a
    node why its outputs are not fully known. `branches` names the body that an If always takes.
    """

    def __init__(self, graph: Graph, symbols: SymbolTable) -> None:
        self.graph, self.symbols = graph, symbols
        self.facts: dict[str, Facts] = {"": _NOTHING}
        self.constraints: list[Constraint] = []
        self.gaps: dict[str, str] = {}
        self.branches: dict[str, str] = {}
        self.assumed_branches: dict[str, str] = {}
        self.is_certain = True
        self.dependence = SizeOrigins(graph, self.facts)
        self._born: dict[object, Expr] = {}
        self._studied: set[object] = set()

    def walk(self, graph: Graph, inputs: Sequence[Facts]) -> list[Facts]:
        """Infer one graph, given its inputs, and return its outputs."""
        facts = self.facts
        for tensor, given in zip(graph.inputs, inputs, strict=False):
            self.set(tensor.id, given, None)
        for tensor in graph.initializers:
            self._set_stored(tensor.id)
        tensors = graph.all_tensors
        for node in graph.nodes:
            outputs = node.outputs
            if (
                node.standard_op == "Constant"
                and outputs
                and outputs[0]
                and tensors[outputs[0]].stored
            ):
                self._set_stored(outputs[0])
                continue
            results = self._apply(Step(self, node, [facts.get(id, _NOTHING) for id in node.inputs]))
            for position, id in enumerate(outputs):
                if id:
                    result = results[position] if position < len(results) else _NOTHING
                    if result.shape is not None and None in result.shape:
                        result = self._named(result, node, position)
                    self.set(id, result, node)
        return [facts.get(tensor.id, _NOTHING) for tensor in graph.outputs]

    def set(self, id: str, facts: Facts, producer: Node | None) -> None:
        self.facts[id] = facts

    def require(
        self, relation: Relation, left: Side, right: Side, node: Node, subject: str
    ) -> None:
        verdict = decide(relation, left.dim, right.dim)
        if verdict:
            return
        constraint = Constraint(relation, left, right, node.id, subject, self.is_certain)
        self.constraints.append(constraint)
        if verdict is None and self.is_certain and relation in ("at_least", "at_most"):
            self._learn_least(constraint)

    def new_dim(
        self, node: Node, output: int, axis: int, origin: Origin | None = None, *, least: int = 0
    ) -> Dim:
        """A symbol for an axis of a node's output. Match nodes share theirs."""
        if origin is None:
            sizes = operands(node, "size")
            if node.standard_op in ("SequenceAt", "SequenceErase"):  # Items differ in shape.
                sizes = operands(node, "index")
            origin = "data" if any(map(self.dependence.on_values, sizes)) else "no_rule"
        key = node.graph, self.dependence.fingerprint(node), output, axis
        if origin == "data" and key in self._born:
            return self._born[key]
        reason = None
        if origin == "no_rule":
            reason = self.gaps.setdefault(
                node.id, "a value that sets its size could not be followed"
            )
        wanted = f"{'n' if origin == 'data' else 'unknown'}_{_NOUNS.get(node.op_type, node.op_type.lower())}"
        place = {"tensor": node.outputs[output], "axis": axis, "node": node.id}
        self._born[key] = self.symbols.add(wanted, least, origin=origin, reason=reason, **place)
        return self._born[key]

    @contextmanager
    def perhaps(self, is_certain: bool = False) -> Iterator[None]:
        """Inside a body that may not run, constraints do not limit the model's inputs."""
        before = self.is_certain
        self.is_certain = before and is_certain
        try:
            yield
        finally:
            self.is_certain = before

    def mark(self) -> tuple[int, int, int]:
        return len(self.constraints), len(self.symbols.entries), len(self._born)

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forget what a trial walk of a body recorded."""
        del self.constraints[mark[0] :]
        self.symbols.truncate(mark[1])
        for key in list(self._born)[mark[2] :]:
            del self._born[key]
        self.dependence.forget()

    def _apply(self, step: Step) -> Sequence[Facts]:
        node = step.node
        rule = (
            rules.call if node.bodies and node.is_call else RULES.get((node.domain, node.op_type))
        )
        if rule is None:
            return rules.ask_onnx(step, None)
        try:
            result = rule(step)
        except (UndecidedError, ArithmeticError, ModelError) as error:  # The rule gave up.
            return rules.ask_onnx(step, str(error) or type(error).__name__)
        except BUGS as error:
            if not self._is_malformed(step):
                report_incomplete(f"the shapes of {node.op_type}", error)
            return rules.ask_onnx(step, str(error) or type(error).__name__)
        return (result,) if isinstance(result, Facts) else result

    def _is_malformed(self, step: Step) -> bool:
        """Whether the model is to blame for a rule's error: rules assume a valid node."""
        has_clash = any(constraint.holds() is False for constraint in self.constraints)
        return has_clash or bool(self.graph.faults) or rules.onnx_refuses(step)

    def _named(self, facts: Facts, node: Node, output: int) -> Facts:
        shape: Sequence[Any] = facts.shape or ()
        dims = [self.new_dim(node, output, at) if d is None else d for at, d in enumerate(shape)]
        return replace(facts, shape=tuple(dims), values=None)

    def _set_stored(self, id: str) -> None:
        tensor = self.graph.all_tensors[id]
        try:
            facts = Facts(*summarize_stored(tensor, MOST_VALUES))
        except (MissingWeightError, ModelError):
            facts = Facts(*summarize_stored(tensor, -1))
        self.set(id, facts, None)

    def _learn_least(self, constraint: Constraint) -> None:
        """Past a Conv, its input is known to be as long as the kernel. That simplifies the rest."""
        key = constraint.relation, bare(constraint.left.dim), bare(constraint.right.dim)
        if len(constraint.symbols) != 1 or key in self._studied:
            return
        self._studied.add(key)
        [symbol] = constraint.symbols
        for count in (64, 65_536):
            sizes: Mapping[str, Any] = {symbol.name: np.arange(count) + symbol.least}
            holds = constraint.holds_for_each(sizes)
            if holds.any():
                if not holds[0]:
                    raise_least(symbol, symbol.least + int(holds.argmax()))
                return
