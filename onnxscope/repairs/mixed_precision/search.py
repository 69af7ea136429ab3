"""Restores nodes of a quantized or float16 model to float, until its outputs are good enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnxscope.comparison import Comparison, compare
from onnxscope.comparison.matching import pair_ends
from onnxscope.comparison.references import feeds_for
from onnxscope.display import ProgressBar, count
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Node, element_type
from onnxscope.graph.io import file_size
from onnxscope.repairs.mixed_precision.ranking import Move, ranked_moves
from onnxscope.repairs.mixed_precision.result import MixedPrecision, Stage, block_list
from onnxscope.repairs.mixed_precision.splice_points import SplicePoints
from onnxscope.repairs.result import require_success
from onnxscope.runtime import ExecutionError, Options, RunOptions, may_be_random, run_untouched
from onnxscope.transforms import Feeds
from onnxscope.verification import compare_outputs

# By the number of batches restored, the model's bytes and SNR.
Measured = dict[int, tuple[int, float]]
_MOST_STRIDES = 40
_HALVES = element_type("float16"), element_type("bfloat16")


def mix(
    graph: Graph, reference: Graph, feeds: Feeds, target: float, options: RunOptions
) -> MixedPrecision:
    keyword = _keyword(graph, reference)
    # onnxruntime's optimizer is known to crash on some float16 models.
    guarded: RunOptions = {**options, "isolate": True}
    meter = _SnrMeter(graph, reference, feeds, guarded if keyword == "node_block_list" else options)
    first = Stage(nodes=(), bytes=file_size(graph), snr_db=meter.snr_db(graph, target))
    result = MixedPrecision(
        original=graph,
        graph=None,
        ok=True,
        summary=f"nothing to restore: its outputs are at {first.snr_db:.1f} dB already",
        reference=reference,
        target_snr_db=target,
        keyword=keyword,
        stages=(first,),
    )
    if first.snr_db >= target:
        return replace(result, graph=graph, verification=(meter.verdict(first),))
    comparison = _effects(graph, reference, meter.feeds, options)
    splice_points = SplicePoints(comparison)
    moves = list(ranked_moves(splice_points, comparison.blame, first.bytes))
    batches = [move.splice_points for move in moves]
    if rest := frozenset(splice_points.restorable).difference(*batches):
        batches.append(rest)
    measured = _search(splice_points, batches, meter, target)
    stages = (first, *_stages(splice_points, batches, moves, measured))
    last = stages[-1]
    if last.snr_db < target:
        best = max(stage.snr_db for stage in stages)
        summary = f"{target:g} dB cannot be reached: restoring nodes gives {best:.1f} dB at most"
        return replace(result, ok=False, summary=summary, stages=stages)
    labels = {label for stage in stages for label in stage.nodes}
    restored = {id for batch in batches[: max(measured)] for id in batch}
    nodes = splice_points.nodes(restored)
    share = last.bytes / file_size(reference)
    return replace(
        result,
        graph=splice_points.mixed(restored),
        summary=f"restored {count(len(labels), 'node')}: from {first.snr_db:.1f} to "
        f"{last.snr_db:.1f} dB, at {share:.2f}x the size of {reference.name}",
        stages=stages,
        nodes=tuple(_names_for(keyword, nodes, splice_points)),
        verification=(meter.verdict(last),),
        notes=tuple(_notes(keyword, [n for n in nodes if not splice_points.is_constant(n)], share)),
    )


class _SnrMeter:
    """The SNR of the worst output, in a session such as the user's.

    Optimizers fuse quantized ops, and so change their rounding. Unless the user chose a level, a
    result must hold with them and without.
    """

    def __init__(self, graph: Graph, reference: Graph, feeds: Feeds, given: RunOptions) -> None:
        options = Options.of(**given)
        levels = [options.optimization] if given.get("optimization") else ["all", "none"]
        self._conditions = (
            f"at optimization {levels[0]}" if len(levels) == 1 else "with optimizations and without"
        )
        self.progress = options.progress
        self._settings = [replace(options, optimization=level) for level in levels]
        inputs = pair_ends(graph.inputs, reference.inputs)
        outputs = pair_ends(graph.outputs, reference.outputs)
        if len(inputs) != len(reference.inputs) or not outputs:
            raise OnnxscopeError(
                f"{graph.name!r} and {reference.name!r} have other inputs or outputs. "
                "The reference must be the float model that this one was made from."
            )
        self.feeds, theirs = (
            feeds_for(*pair, feeds, cast_floats=True)
            for pair in ((graph, reference), (reference, graph))
        )
        try:
            expected = run_untouched(reference, theirs, options)
        except ExecutionError as error:
            raise OnnxscopeError(f"The reference does not run on these inputs: {error}") from None
        self._expected = {id: expected[matched.name] for id, matched in outputs.items()}

    def verdict(self, stage: Stage) -> str:
        return f"each output is at {stage.snr_db:.1f} dB or more, {self._conditions}"

    def snr_db(self, graph: Graph, target: float) -> float:
        worst = math.inf
        for options in self._settings:
            try:
                outputs = run_untouched(graph, self.feeds, options)
            except ExecutionError:
                return -math.inf
            worst = min(worst, compare_outputs(outputs, self._expected).snr_db)
            if worst < target:
                break
        return worst


def _effects(graph: Graph, reference: Graph, feeds: Feeds, options: RunOptions) -> Comparison:
    plain: RunOptions = {**options, "optimization": "none"}
    comparison = compare(graph, reference, feeds, effects=True, **plain)
    require_success(comparison.run)
    return comparison


def _search(
    splice_points: SplicePoints, batches: Sequence[frozenset[str]], meter: _SnrMeter, target: float
) -> Measured:
    """Real mixed models, ever larger, up to the first that reaches the target."""
    stride = math.ceil(len(batches) / _MOST_STRIDES) or 1
    measured: Measured = {}
    with ProgressBar("Restoring", None, enabled=meter.progress) as bar:

        def reaches(number: int) -> bool:
            mixed = splice_points.mixed(frozenset().union(*batches[:number]))
            measured[number] = file_size(mixed), meter.snr_db(mixed, target)
            bar.done, bar.note = len(measured), f"{measured[number][1]:.1f} of {target:g} dB"
            return measured[number][1] >= target

        low, high = 0, min(stride, len(batches))
        while high > low and not reaches(high):
            low, high = high, min(high + stride, len(batches))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if reaches(middle) else (middle, high)
    return {number: measured[number] for number in sorted(measured) if number <= high}


def _stages(
    splice_points: SplicePoints,
    batches: Sequence[frozenset[str]],
    moves: Sequence[Move],
    measured: Measured,
) -> list[Stage]:
    stages, done, seen = [], 0, set[Node]()
    for number in measured:
        nodes = splice_points.nodes(frozenset().union(*batches[done:number]))
        new = [node for node in nodes if node not in seen and not splice_points.is_constant(node)]
        blames = (move.blame for move in moves[done:number])
        effects = {b.reference_node: b.effect_snr_db for b in blames if b.effect_snr_db is not None}
        new.sort(key=lambda node: effects.get(node.label, math.inf))
        stages.append(
            Stage(
                nodes=tuple(node.label for node in new),
                bytes=measured[number][0],
                snr_db=measured[number][1],
                effect_snr_db=min(effects.values(), default=None),
            )
        )
        seen.update(nodes)
        done = number
    return stages


def _keyword(graph: Graph, reference: Graph) -> str:
    """The argument that keeps nodes in float, in the tool that made this model."""
    ours, theirs = _narrowing(graph), _narrowing(reference)
    if random := next(filter(may_be_random, reference.walk()), None):
        raise OnnxscopeError(
            f"The reference draws random numbers at {random.label!r}, so no SNR can be measured. "
            "Feed the noise as an input, or turn Dropout off with `fix`."
        )
    for keyword in ("nodes_to_exclude", "node_block_list"):
        if ours[keyword] > theirs[keyword]:
            return keyword
    swapped = " Give the narrower model first, and the float one as the reference." * any(
        theirs.values()
    )
    raise OnnxscopeError(
        f"{graph.name!r} has no more quantized or float16 parts than {reference.name!r}, so there "
        f"is nothing to restore.{swapped or ' `onnxscope compare` finds where they differ.'}"
    )


def _narrowing(graph: Graph) -> Mapping[str, int]:
    words = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")
    dtypes = (getattr(tensor.declared, "dtype", None) for tensor in graph.all_tensors.values())
    casts = sum(n.standard_op == "Cast" and n.attribute("to") in _HALVES for n in graph.walk())
    return {
        "nodes_to_exclude": sum(any(word in n.op_type for word in words) for n in graph.walk()),
        "node_block_list": casts + sum(dtype in ("float16", "bfloat16") for dtype in dtypes),
    }


def _names_for(keyword: str, nodes: Sequence[Node], splice_points: SplicePoints) -> list[str]:
    """The converter narrows Constant nodes too. The quantizer also looks inside bodies.

    It quantizes a node that reads only constants too, such as the lookup of fixed positions.
    """
    if keyword == "node_block_list":
        return list(block_list(nodes))
    inner = (n for node in nodes for body in node.bodies.values() for n in body.walk())
    names = [n.name for n in (*nodes, *inner) if n.name and not n.is_constant]
    # Dynamic quantization first turns a Gemm into a MatMul of this name.
    made = {node.name for node in splice_points.graph.walk()}
    return names + [f"{name}_MatMul" for name in names if f"{name}_MatMul_quant" in made]


def _notes(keyword: str, nodes: Sequence[Node], share: float) -> list[str]:
    notes = ["The SNR is that of these inputs. Check it on others with `compare`."]
    if keyword == "nodes_to_exclude":
        notes.append("A model that is quantized again without these nodes may differ: measure it.")
    if unnamed := [node for node in nodes if not node.name]:
        notes.append(
            f"{keyword} lacks {count(len(unnamed), 'node')} without a name, such as "
            f"{unnamed[0].id}. Name the reference's nodes to use that list."
        )
    if share > 0.95:
        notes.append("It is hardly smaller than the reference: use that, or ask for a lower SNR.")
    return notes
