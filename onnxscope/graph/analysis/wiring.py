"""How values pass into, around and out of the subgraphs of If, Loop, Scan and function calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxscope.graph import Graph, Node

# The axis along which a tensor is sliced or stacked, and whether that goes backward.
ScanAxis = tuple[int, bool]


@dataclass(frozen=True, slots=True)
class Wiring:
    """Which tensors of a subgraph stand for which of the node that owns it. "" means none.

    Attributes:
        passed: For each subgraph input, the node's input that it starts from.
        fed_back: For each subgraph input, the subgraph output that it is in later iterations.
        returned: For each of the node's outputs, the subgraph output that it is made of.
        results: For each subgraph output, the node's output that is made of it.
        initial: For each loop-carried value, the node's input. They are the node's first outputs,
            and keep this value if there is no iteration.
        first_carried: Where they start among the subgraph's inputs, and among its outputs.
        controls: The tensors that decide whether or how often the subgraph runs, each with the
            position of the operand that it is or renews.
        counter: A Loop's iteration number. It is passed the trip count, which only bounds it.
    """

    node: Node
    subgraph: Graph
    passed: tuple[str, ...]
    fed_back: tuple[str, ...]
    returned: tuple[str, ...]
    results: tuple[str, ...]
    initial: tuple[str, ...]
    first_carried: tuple[int, int]
    controls: tuple[tuple[str, int], ...]
    counter: str

    def copies(self) -> Iterator[tuple[str, str]]:
        """Each (source, target) pair of ids in which the target holds the source's elements."""
        inputs = [tensor.id for tensor in self.subgraph.inputs]
        for sources, targets in (
            (self.passed, inputs),
            (self.fed_back, inputs),
            (self.returned, self.node.outputs),
            (self.initial, self.node.outputs),
        ):
            for source, target in zip(sources, targets, strict=False):
                if source and target and target != self.counter:
                    yield source, target

    def scan_axes(self, side: str) -> list[ScanAxis]:
        """The axis of each scanned "input" or "output". Raises ValueError if some lack one."""
        number = len(self.passed if side == "input" else self.returned) - len(self.initial)
        axes = self.node.attribute(f"scan_{side}_axes") or [0] * number
        directions = self.node.attribute(f"scan_{side}_directions") or [0] * number
        return [(a, bool(d)) for a, d, _ in zip(axes, directions, range(number), strict=True)]


def wiring_of(subgraph: Graph) -> Wiring:
    """The wiring of a subgraph to its owner, even if their numbers of operands disagree."""
    node = subgraph.owner
    assert node is not None
    inputs, outputs = ([t.id for t in ends] for ends in (subgraph.inputs, subgraph.outputs))
    passed, operands = node.inputs, [(id, at) for at, id in enumerate(node.inputs)]
    fed_back: Sequence[str] = ()
    initial: tuple[str, ...] = ()
    counter, results = "", node.outputs
    if node.is_call:
        controls = []
    elif node.standard_op == "Loop":
        # (trip count, condition, carried...) enter; (condition, carried..., scanned...) leave.
        counter, initial, fed_back = "".join(inputs[:1]), passed[2:], ["", *outputs]
        controls = operands[:2] + [(id, 1) for id in outputs[:1]]
        outputs, results = outputs[1:], ("", *results)
    elif node.standard_op == "Scan":
        # (carried..., scanned...) enter and leave. In opset 8, the sequence lengths come first.
        first = int((node.opset or 0) < 9)
        scanned = node.attribute("num_scan_inputs", 0)
        carried = max(len(passed) - first - (scanned if isinstance(scanned, int) else 0), 0)
        passed = passed[first:]
        initial, fed_back = passed[:carried], outputs[:carried]
        controls = operands[:first] + operands[first + carried :]
    elif node.standard_op in ("If", "SequenceMap"):
        controls = operands[:1]
    else:  # Of an unknown op, anything may decide anything.
        controls = operands + [(id, 0) for id in outputs]
    return Wiring(
        node,
        subgraph,
        passed=_fitted(passed, len(inputs)),
        fed_back=_fitted(fed_back, len(inputs)),
        returned=_fitted(outputs, len(node.outputs)),
        results=_fitted(results, len(subgraph.outputs)),
        initial=initial,
        first_carried=(2, 1) if counter else (0, 0),
        controls=tuple((id, at) for id, at in controls if id),
        counter=counter,
    )


def _fitted(ids: Sequence[str], length: int) -> tuple[str, ...]:
    return (*ids[:length], *[""] * (length - len(ids)))
