"""Runs the segments of one walk, and files their outputs in the store."""

import zlib
from collections.abc import Collection, Sequence
from functools import cached_property

from onnxscope.graph import Graph, Iterations, Node, Tensor
from onnxscope.graph.analysis import RANDOM_OPS
from onnxscope.inputs import Value
from onnxscope.runtime.capture.frames import Frame
from onnxscope.runtime.capture.look_ahead import LookAhead
from onnxscope.runtime.capture.segment_planning import Planner
from onnxscope.runtime.capture.segments import Segment, input_type
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.memory import require_model_to_blame, weights_fit
from onnxscope.runtime.options import CPU, Options
from onnxscope.runtime.ort.executor import open_session
from onnxscope.runtime.ort.reasons import parse_reason
from onnxscope.runtime.ort.session import Job
from onnxscope.runtime.randomness import is_repeatable
from onnxscope.runtime.store.replay import CapturedSlot, new_recipe
from onnxscope.runtime.store.slots import Slot
from onnxscope.runtime.store.value_store import Keep, Store, size_of
from onnxscope.transforms import no_nodes

_MOST_OPEN_SESSIONS = 32
_FEWEST_TO_JUDGE_BY = 16
# Keeping these costs little, and makes looking at shapes and indices instant.
_ALWAYS_KEPT_BYTES = 4096


class SegmentRunner:
    def __init__(self, graph: Graph, store: Store, options: Options, fed: Collection[str]) -> None:
        self.planner = Planner(store.budget)
        self._graph, self._store, self._options, self._fed = graph, store, options, fed
        self._outputs = {tensor.id for tensor in graph.outputs}
        self._is_on_cpu = options.provider_names == (CPU,)
        self._in_loops: dict[tuple[Node, ...], Segment] = {}
        self._open: dict[Segment, LookAhead] = {}
        self._nodes_to_run = sum(not node.is_constant for node in graph.nodes)
        fits = weights_fit(graph.stored_bytes, options.given_memory)
        self._most_open = _MOST_OPEN_SESSIONS if fits else 1
        self._nodes_run = self._bytes_made = 0

    def segment(self, nodes: Sequence[Node]) -> Segment:
        """A segment of these nodes: in a loop, the one that the last iteration used."""
        return self._in_loops.get(tuple(nodes)) or Segment(nodes, self._options, self._fed)

    def run(
        self,
        segment: Segment,
        inputs: Sequence[Slot],
        frame: Frame,
        read_later: Collection[str],
    ) -> dict[str, tuple[Slot, Value]]:
        """The slot and value of each output. Raises ExecutionError."""
        segment = self._prepared(segment, inputs, frame.iterations)
        try:
            given = [slot.read() for slot in inputs]
            if frame.iterations and segment.seed is None:
                values, types = self._kept_open(segment).execute(given, frame.iterations_left)
            else:
                values, types = segment.execute(given)
        except ExecutionError as error:
            # Several nodes are tried again in smaller segments.
            if len(segment.nodes) == 1 and (reason := parse_reason(error.raw)).out_of_memory:
                label, held = segment.nodes[0].label, self._store.held_bytes
                require_model_to_blame(label, reason.bytes_asked, held, segment.weight_bytes)
            raise
        sizes = list(map(size_of, values))
        self.planner.observe(dict(zip(segment.outputs, sizes, strict=True)), segment.nodes)
        store = self._store
        made: dict[str, tuple[Slot, Value]] = {}
        replayable = self._is_on_cpu and is_repeatable(segment.nodes[0])
        with store.lock:
            recipe = new_recipe(store, segment, inputs)
            for id, key, value, type, size in zip(
                segment.outputs, recipe.keys, values, types, sizes, strict=True
            ):
                if not replayable or id in self._outputs or type.kind in ("map", "optional"):
                    keep = Keep.UNIQUE
                elif size <= _ALWAYS_KEPT_BYTES or id in read_later:
                    keep = Keep.CHECKPOINT
                else:
                    keep = Keep.PASSING
                store.put(key, value, size, keep)
                made[id] = CapturedSlot(store, key, type, recipe), value
            store.trim(self._expected_bytes(segment, sum(sizes)))
        return made

    def refusal_of_model(self, graph: Graph) -> ExecutionError | None:
        """Why onnxruntime would refuse any model with this graph's IR version and opsets."""
        try:
            open_session(Job(no_nodes(graph.ir_version, graph.opsets), self._options))
        except ExecutionError as error:
            return error
        return None

    def close(self, body: Graph | None = None) -> None:
        """Drop the open sessions: all, or those of one body."""
        for segment in [s for s in self._open if body is None or s.nodes[0].graph is body]:
            del self._open[segment]
            segment.close()

    def _expected_bytes(self, segment: Segment, made: int) -> float:
        """What the whole run will make, if its other nodes are like those so far."""
        if segment.nodes[0].graph is self._graph:
            self._nodes_run += len(segment.nodes)
            self._bytes_made += made
        return self._bytes_made * self._nodes_to_run / max(self._nodes_run, _FEWEST_TO_JUDGE_BY)

    def _prepared(
        self, segment: Segment, inputs: Sequence[Slot], iterations: Iterations
    ) -> Segment:
        tensors: Sequence[Tensor] = segment.inputs
        types = tuple([input_type(t, slot.type) for t, slot in zip(tensors, inputs, strict=True)])
        seed = self._seed(segment.nodes[0], iterations)
        if segment.types and (segment.types != types or seed is not None):
            segment = Segment(
                segment.nodes, self._options, self._fed
            )  # Earlier recipes keep theirs.
        segment.types, segment.seed = types, seed
        if iterations and seed is None:
            self._in_loops[segment.nodes] = segment
        return segment

    def _seed(self, node: Node, iterations: Iterations) -> float | None:
        """onnxruntime seeds a node by its position, so nodes cut out alone would all draw alike."""
        if node not in RANDOM_OPS or node.domain or node.attribute("seed") is not None:
            return None
        return float(
            zlib.crc32(repr((self._random_nodes.index(node), iterations)).encode()) % 2**24
        )

    @cached_property
    def _random_nodes(self) -> list[Node]:
        return [node for node in self._graph.walk() if node in RANDOM_OPS]

    def _kept_open(self, segment: Segment) -> LookAhead:
        known = self._open.pop(segment, None)
        self._open[segment] = known or LookAhead(segment)
        while len(self._open) > self._most_open:
            oldest = next(iter(self._open))
            del self._open[oldest]
            oldest.close()
        return self._open[segment]
