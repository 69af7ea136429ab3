"""Restores nodes of a quantized or float16 model to float, until its outputs are good enough."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from onnxscope.comparison import Blame, Comparison, compare
from onnxscope.display import ProgressBar, count
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Node, element_type
from onnxscope.graph.io import file_size
from onnxscope.repairs.mixed_precision.goals import Figures, Meter
from onnxscope.repairs.mixed_precision.ranking import Move, noise_of, ranked_moves
from onnxscope.repairs.mixed_precision.result import MixedPrecision, Stage, block_list
from onnxscope.repairs.mixed_precision.splice_points import SplicePoints
from onnxscope.repairs.result import require_success
from onnxscope.runtime import RunOptions, may_be_random
from onnxscope.transforms import Feeds
from onnxscope.verification import decibels

# By the number of batches restored, the model's bytes and figures.
Measured = dict[int, tuple[int, Figures]]
_MOST_STRIDES = 40
# Each try is a whole mixed model, so only weights of this share of the file are worth one.
_MOST_PRUNED, _WORTH_PRUNING = 6, 0.02
# Ranking takes a comparison for each sample. Every sample still judges each mixed model.
_MOST_SAMPLES_RANKED = 3
_HALVES = element_type("float16"), element_type("bfloat16")


def mix(
    graph: Graph,
    reference: Graph,
    samples: Sequence[Feeds],
    goal: Figures,
    outputs: Sequence[str] | None,
    options: RunOptions,
) -> MixedPrecision:
    keyword = _keyword(graph, reference)
    # onnxruntime's optimizer is known to crash on some float16 models.
    guarded: RunOptions = {**options, "isolate": True}
    measuring = guarded if keyword == "node_block_list" else options
    meter = Meter(graph, reference, samples, goal, outputs, measuring)
    first = Stage(nodes=(), bytes=file_size(graph), **asdict(meter.measure(graph)))
    result = MixedPrecision(
        original=graph,
        graph=None,
        ok=True,
        summary=f"nothing to restore: its outputs are at {first.figures.text(goal)} already",
        reference=reference,
        target_snr_db=goal.snr_db,
        target_agreement=goal.agreement,
        target_kl=goal.kl,
        samples=len(samples),
        keyword=keyword,
        stages=(first,),
    )
    if first.figures.meets(goal):
        return replace(result, graph=graph, verification=(meter.verdict(first.figures),))
    comparison = _effects(graph, reference, meter, options)
    splice_points = SplicePoints(comparison)
    moves = list(ranked_moves(splice_points, comparison.blame, first.bytes))
    batches = [move.splice_points for move in moves]
    if rest := frozenset(splice_points.restorable).difference(*batches):
        batches.append(rest)
    measured = _search(splice_points, batches, meter)
    if measured and measured[max(measured)][1].meets(goal):
        kept, measured = _pruned(splice_points, batches, measured, meter, first.bytes)
        batches, moves = [batches[at] for at in kept], [moves[at] for at in kept if at < len(moves)]
    stages = (first, *_stages(splice_points, batches, moves, measured))
    last = stages[-1]
    if not last.figures.meets(goal):
        best = max(stages, key=lambda stage: stage.snr_db).figures.text(goal)
        wanted = str(goal).replace(".0 dB", " dB")
        summary = f"{wanted} cannot be reached: restoring nodes gives {best} at most"
        return replace(result, ok=False, summary=summary, stages=stages)
    labels = {label for stage in stages for label in stage.nodes}
    restored = {id for batch in batches[: max(measured)] for id in batch}
    nodes = splice_points.nodes(restored)
    before = first.figures.text(goal).removesuffix(" dB")
    share = last.bytes / file_size(reference)
    return replace(
        result,
        graph=splice_points.mixed(restored),
        summary=f"restored {count(len(labels), 'node')}: from {before} to "
        f"{last.figures.text(goal)}, at {share:.2f}x the size of {reference.name}",
        stages=stages,
        nodes=tuple(_names_for(keyword, nodes, splice_points)),
        verification=(meter.verdict(last.figures),),
        notes=tuple(_notes(keyword, [n for n in nodes if not splice_points.is_constant(n)], share)),
    )


def _effects(graph: Graph, reference: Graph, meter: Meter, options: RunOptions) -> Comparison:
    """The comparison on the worst sample, with each effect averaged over the worst few."""
    plain: RunOptions = {**options, "optimization": "none"}
    order = sorted(range(len(meter.samples)), key=meter.sample_snrs_db.__getitem__)
    noises: dict[str, float] = defaultdict(float)
    blames: dict[str, Blame] = {}
    for number in reversed(chosen := order[:_MOST_SAMPLES_RANKED]):
        feeds = meter.samples[number]
        comparison = compare(graph, reference, feeds, effects=meter.outputs, **plain)
        require_success(comparison.run)
        for blame in comparison.blame:
            noises[blame.tensor] += noise_of(blame) / len(chosen)
            blames[blame.tensor] = blame
    if not chosen[1:]:
        return comparison
    averaged = (replace(blames[id], effect_snr_db=decibels(1, noises[id])) for id in blames)
    return replace(comparison, blame=tuple(averaged))


def _search(
    splice_points: SplicePoints, batches: Sequence[frozenset[str]], meter: Meter
) -> Measured:
    """Real mixed models, ever larger, up to the first that reaches the target."""
    stride = math.ceil(len(batches) / _MOST_STRIDES) or 1
    measured: Measured = {}
    with ProgressBar("Restoring", None, enabled=meter.progress) as bar:

        def reaches(number: int) -> bool:
            mixed = splice_points.mixed(frozenset().union(*batches[:number]))
            measured[number] = file_size(mixed), meter.measure(mixed)
            bar.done, bar.note = len(measured), measured[number][1].text(meter.goal)
            return measured[number][1].meets(meter.goal)

        low, high = 0, min(stride, len(batches))
        while high > low and not reaches(high):
            low, high = high, min(high + stride, len(batches))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if reaches(middle) else (middle, high)
    return {number: measured[number] for number in sorted(measured) if number <= high}


def _pruned(
    splice_points: SplicePoints,
    batches: Sequence[frozenset[str]],
    measured: Measured,
    meter: Meter,
    model_bytes: int,
) -> tuple[list[int], Measured]:
    """Quantize the heaviest batches again where the goal holds without them.

    The last batch often overshoots. Returns the batches that stay, and the models that led to them.
    """
    last = max(measured)
    kept, final = list(range(last)), measured[last]
    sizes = {at: splice_points.weight_bytes(batches[at]) for at in kept[:-1]}
    heavy = [at for at in sizes if sizes[at] > _WORTH_PRUNING * model_bytes]
    for at in sorted(heavy, key=sizes.__getitem__, reverse=True)[:_MOST_PRUNED]:
        fewer = [other for other in kept if other != at]
        mixed = splice_points.mixed(frozenset().union(*(batches[other] for other in fewer)))
        if (size := file_size(mixed)) < final[0]:
            figures = meter.measure(mixed)
            kept, final = (fewer, (size, figures)) if figures.meets(meter.goal) else (kept, final)
    same = next((number for number, at in enumerate(kept) if number != at), len(kept))
    return kept, {**{n: found for n, found in measured.items() if n <= same}, len(kept): final}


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
                **asdict(measured[number][1]),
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
    notes = [
        "The figures are those of these inputs. Check them on others with `sweep --reference`."
    ]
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
