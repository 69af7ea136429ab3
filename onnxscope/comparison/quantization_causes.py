"""Says why quantization hurts at a node, and what to do about it, cheapest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.effects import OutputJudge
from onnxscope.comparison.quantization import N_BITS_OPS, repeats_rounding
from onnxscope.comparison.quantized_ranges import QuantizedTensor, RangeReader
from onnxscope.comparison.references.preparation import Sides
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.comparison.wording import GROUP_DETAILS, decibel_text, indices_text
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Address, Graph, Node
from onnxscope.graph.analysis import (
    ANY_CONV_OPS,
    ANY_MATMUL_OPS,
    CLAMP_OPS,
    DEQUANTIZE_OPS,
    DYNAMIC_SCALE_OPS,
    MOVE_OPS,
    QUANTIZE_OPS,
    downstream,
    op_set,
    upstream,
)
from onnxscope.phrases import Phrase, phrase, public

# Half of the error's power: less is not worth quantizing again for.
_WORTHWHILE_DB = 3.0
# Values that span less than this share of the range leave three bits or more unused.
_UNDERUSED = 1 / 8
# Calibrated int8 activations lie at 30 to 50 dB, so one below this is at fault by itself.
_PLAINLY_WRONG_DB = 20.0
# onnxruntime's quantizer ignores per_channel for the weights of these.
_ONE_SCALE_ONLY = op_set("ConvInteger Gather")
# Quantizers clip in float32, whose last step below 2 ** 31 is 128.
_INT32_END = 2**31 - 128
_INT8_ACTIVATIONS, _SMALLEST_BLOCK = 4, 16  # An accuracy_level and a block_size of MatMulNBits.
_KEEPS_LEVELS = MOVE_OPS | QUANTIZE_OPS | DEQUANTIZE_OPS | op_set("MaxPool")


def with_quantization_cause(
    finding: Finding, blame: Blame, sides: Sides, tensors: Mapping[str, Difference], is_wide: bool
) -> Finding:
    """The finding for a blamed group, explained by its worst quantized tensor, if it has one.

    In a wide group, which has no reference inside, a tensor is named only if it is plainly at
    fault, and is an input's or sparing it helps.
    """
    graph, theirs = sides.ours.graph, sides.alignment.theirs
    slots = {str(address): slot for address, (_, slot) in sides.alignment.pairs.items()}
    reader = RangeReader(sides.ours, tensors, slots, theirs.run if theirs else None)
    found = list(reader.read([graph.node(id) for id in blame.nodes]))
    hidden = _hidden_slice_db(sides, tensors)
    if is_wide:
        found = _plainly_wrong(found, hidden)
    if not found:
        return finding
    worst = found[0] if is_wide else min(found, key=lambda tensor: tensor.snr_db)
    related: tuple[str, ...] = ()
    if not is_wide and (_is_miscalibrated(worst) or _lost_clamp(sides, blame)):
        # An input that was calibrated on other data spoils every range below it.
        readers = [n for t in graph.inputs for n in graph.consumers(t.id) if n in QUANTIZE_OPS]
        above = set(upstream(graph, [worst.tensor]))
        for tensor in reader.read([node for node in readers if node.outputs[0] in above]):
            if _is_miscalibrated_input(tensor, graph) and tensor.node != worst.node:
                related, worst = (worst.node,), tensor
                finding = replace(finding, message=_state(tensor), details=())
                is_wide = True
                break
    if not related and (clamp := _lost_clamp(sides, blame)):
        return replace(
            finding,
            cause=f"the reference's {clamp.op_type} {clamp.label} is gone, and the range of this "
            "quantization does not clamp in its place",
            fix=Fix(
                f"keep the {clamp.op_type}, or quantize its output to a range within its bounds"
            ),
        )
    node = graph.node(worst.node)
    before, after = _spared(sides, node) or (None, None)
    helps = before is not None and after is not None and after > before + _WORTHWHILE_DB
    if is_wide and not (helps or _is_miscalibrated_input(worst, graph)):
        return finding
    is_to_blame_for_slice = hidden is not None and (
        helps or (blame.effect_snr_db or 0) < hidden + _WORTHWHILE_DB * 2
    )
    cause, remedies = _explained(worst, node, reader, is_to_blame_for_slice)
    kept = _float_node(sides, blame, worst)
    if kept:
        remedies.append(f"keep {kept} in float, with nodes_to_exclude or `fix --reference`")
    details = [row for row in finding.details if not (is_wide and row[0] in GROUP_DETAILS)]
    details += _range_rows(worst)
    if before is not None and after is not None and after > before:
        levels = {"before": decibel_text(before), "after": decibel_text(after)}
        text = phrase("left in float, it takes the outputs from {before} to {after}", **levels)
        details.append(("tried", text))
    sources = (Source("input", worst.source),) if _is_miscalibrated_input(worst, graph) else ()
    return replace(
        finding,
        cause=phrase("quantization {cause}", cause=cause),
        fix=Fix(phrase("{steps}", steps=public("; or ".join(remedies)))) if remedies else None,
        details=tuple(details),
        related=related,
        sources=(*sources, *([node.as_source()] if is_wide else finding.sources)),
        **(node.place(sides.ours.first[node.outputs[0]].iterations) if is_wide else {}),
    )


def with_saturated_bias(
    finding: Finding, group: Sequence[Node], sides: Sides, *, is_sure: bool
) -> Finding | None:
    """The finding, if a bias in the group stands at the end of int32.

    Its scale is the input's times the weight's, so a channel of tiny weights leaves it no range.
    It `is_sure` to be the cause if the reference's file has other values.
    """
    ours = sides.ours
    for node in (node for node in group if node in ANY_CONV_OPS | ANY_MATMUL_OPS):
        for bias in map(ours.graph.tensor, ours.operands(node.outputs[0])):
            if bias.stored is None or ours.dtype(bias.id) != "int32" or bias.id not in ours.run:
                continue
            levels = np.abs(ours.run[bias.id].astype(np.int64)).ravel()
            if not (channels := np.flatnonzero(levels >= _INT32_END).tolist()):
                continue
            cause = phrase(
                "{hedge}quantization clips the bias {name} at the end of int32, at {part}: its "
                "scale is the input's times the weight's, which is too small to hold it",
                hedge=public("" if is_sure else "probably, "),
                name=public(bias.name),
                part=public(indices_text(tuple(channels))),
            )
            advice = (
                "give those channels' weights a larger scale, as onnxruntime's quantizer does "
                "unless QDQDisableWeightAdjustForInt32Bias is set; or quantize per tensor; or keep "
                f"{node.label} in float"
            )
            files = [("the files", finding.cause)] if is_sure and finding.cause else []
            details = [row for row in finding.details if row[0] not in GROUP_DETAILS]
            return replace(
                finding,
                cause=cause,
                fix=Fix(advice),
                details=(*details, *files),
                sources=(Source("constant", bias.name),),
                **node.place(ours.first[node.outputs[0]].iterations),
            )
    return None


def _lost_clamp(sides: Sides, blame: Blame) -> Node | None:
    """The Relu or Clip that lies between the counterparts of a quantizer's input and output."""
    theirs, matches = sides.alignment.theirs, sides.alignment.matches
    node = sides.ours.graph.node(blame.node_id)
    if theirs is None or node not in QUANTIZE_OPS:
        return None
    before, after = matches.get(node.inputs[0]), matches.get(node.outputs[0])
    clamp = theirs.graph.producer(after.name) if after else None
    return (
        clamp
        if before and clamp and clamp in CLAMP_OPS and clamp.inputs[0] == before.name
        else None
    )


def _hidden_slice_db(sides: Sides, tensors: Mapping[str, Difference]) -> float | None:
    """The SNR of an output's channel or column that is far worse off than the output."""
    outputs = (tensors[t.id] for t in sides.ours.graph.outputs if t.id in tensors)
    return min((d.worst_slice.snr_db for d in outputs if d.worst_slice and d.hides), default=None)


def _is_underused(tensor: QuantizedTensor) -> bool:
    (low, high), (least, greatest) = tensor.representable, tensor.observed
    return greatest - least < _UNDERUSED * (high - low)


def _is_miscalibrated(tensor: QuantizedTensor) -> bool:
    is_unfit = tensor.is_clipped or _is_underused(tensor)
    return tensor.kind == "activation" and is_unfit and tensor.snr_db < _PLAINLY_WRONG_DB


def _is_miscalibrated_input(tensor: QuantizedTensor, graph: Graph) -> bool:
    return _is_miscalibrated(tensor) and any(t.id == tensor.source for t in graph.inputs)


def _state(tensor: QuantizedTensor) -> Phrase:
    level = decibel_text(tensor.snr_db)
    return phrase(
        "quantizing {name} alone leaves it at {level}", name=public(tensor.source), level=level
    )


def _plainly_wrong(found: Sequence[QuantizedTensor], hidden: float | None) -> list[QuantizedTensor]:
    """The first whose range is unfit, since the rest inherit from it.

    Failing that, the one whose SNR best hides a lost slice.
    """
    clipped = list(filter(_is_miscalibrated, found))
    lost = [t for t in found if t.worst_slice and t.worst_slice.apart and hidden is not None]
    lost = [t for t in lost if t.worst_slice and t.worst_slice.snr_db < _PLAINLY_WRONG_DB]
    return clipped or sorted(lost, key=lambda tensor: -tensor.snr_db)


def _explained(
    tensor: QuantizedTensor, node: Node, reader: RangeReader, by_slice: bool
) -> tuple[Phrase, list[str]]:
    (low, high), (least, greatest) = tensor.representable, tensor.observed
    facts = {"name": public(tensor.source), "step": tensor.step, "low": low, "high": high}
    facts |= {"least": least, "greatest": greatest}
    if tensor.kind == "weight":
        return _explained_weight(tensor, node)
    is_input = any(t.id == tensor.source for t in node.graph.inputs)
    calibrate = "calibrate on data like these inputs" + ", preprocessed in the same way" * is_input
    if tensor.is_clipped:
        return phrase(
            "clips {what}{name}: its values run from {least:.3g} to {greatest:.3g}, but the "
            "calibrated range is {low:.3g} to {high:.3g}, so clipping changes {share:.1%} of them",
            what=public("the input " if is_input else ""),
            share=public(tensor.clipped),
            **facts,
        ), [calibrate]
    if _is_underused(tensor) and node not in DYNAMIC_SCALE_OPS:
        return phrase(
            "wastes its levels on {name}: the calibrated range is {low:.3g} to {high:.3g}, but "
            "its values run only from {least:.3g} to {greatest:.3g}, in steps of {step:.3g}",
            **facts,
        ), [calibrate, "leave outliers out of the range, with CalibrationMethod.Percentile"]
    worst, real = tensor.worst_slice, reader.real_values(node)
    if by_slice and worst and worst.apart and real is not None:
        indices = worst.zeroed or (worst.index,)
        cause = phrase(
            "gives all of {name} one scale, for values up to {peak:.3g}. Its step is {step:.3g}, "
            "and {part} along axis {axis} {verb} only {small:.3g}, so {result}",
            peak=max(greatest, -least),
            part=public(indices_text(indices)),
            axis=public(worst.axis),
            verb=public("reach" if indices[1:] else "reaches"),
            small=float(np.abs(real.take(indices, worst.axis)).max()),
            result=public(
                "every value there rounds to 0" if worst.zeroed else "few levels are left"
            ),
            **facts,
        )
        concat = _concat_above(node)
        split = f"make the operands of {concat.label} separate outputs" if concat else ""
        return cause, [f"{split or 'split the tensor'}, so that each part has its own scale"]
    wider = [] if node in DYNAMIC_SCALE_OPS or "16" in tensor.dtype else ["give it 16 bits"]
    return phrase(
        "rounds {name} in steps of {step:.3g}, to span values from {least:.3g} to {greatest:.3g}",
        **facts,
    ), wider


def _explained_weight(tensor: QuantizedTensor, reader: Node) -> tuple[Phrase, list[str]]:
    facts = {"name": public(tensor.source), "step": tensor.step}
    if reader in N_BITS_OPS:
        return _explained_blocks(tensor, reader)
    better = tensor.per_channel_snr_db
    if better is None or (better < tensor.snr_db + _WORTHWHILE_DB and not tensor.zero_channels):
        verb = public("clips" if tensor.is_clipped else "rounds")
        return phrase("{verb} the weight {name}, in steps of {step:.3g}", verb=verb, **facts), []
    cause = phrase(
        "gives the weight {name} one scale, and its step of {step:.3g} is coarse for the smaller "
        "channels{zero}",
        zero=public(f": {len(tensor.zero_channels):,} round to 0" if tensor.zero_channels else ""),
        **facts,
    )
    if reader in _ONE_SCALE_ONLY:
        return cause, []
    gain = f"from {tensor.snr_db:.0f} to about {better:.0f} dB"
    return cause, [f"quantize with per_channel=True, which takes this weight {gain}"]


def _explained_blocks(tensor: QuantizedTensor, reader: Node) -> tuple[Phrase, list[str]]:
    bits, size = reader.attribute("bits", 4), reader.attribute("block_size")
    rounds_input = reader.attribute("accuracy_level") == _INT8_ACTIVATIONS
    cause = phrase(
        "rounds the weight {name} to {bits} bits, in blocks of {size} with steps of up to "
        "{step:.3g}{also}",
        name=public(tensor.source),
        bits=public(bits),
        size=public(size),
        step=tensor.step,
        also=public(", and the node's input to int8" if rounds_input else ""),
    )
    remedies = {
        "give each block a zero point, with is_symmetric=False": not reader.input(3),
        "leave the input in float, with accuracy_level=1": rounds_input,
        "use a smaller block_size": size > _SMALLEST_BLOCK,
        "give it 8 bits": bits < 8,
    }
    return cause, [text for text, applies in remedies.items() if applies]


def _range_rows(tensor: QuantizedTensor) -> Iterator[tuple[str, str]]:
    (low, high), (least, greatest) = tensor.representable, tensor.observed
    yield "range", phrase(
        "{dtype} holds {low:.3g} to {high:.3g}; the values are {least:.3g} to {greatest:.3g}",
        dtype=public(tensor.dtype), low=low, high=high, least=least, greatest=greatest,
    )  # fmt: skip
    error = phrase("rounding {level}", level=decibel_text(tensor.rounding_snr_db))
    if tensor.clipped:
        level = decibel_text(tensor.clipping_snr_db)
        error = phrase("{error}, clipping {level}", error=error, level=level)
    yield "error", error
    if tensor.zero_channels:
        part, axis = public(indices_text(tensor.zero_channels)), public(tensor.axis)
        yield "all zeros", phrase("{part} along axis {axis}", part=part, axis=axis)


def _concat_above(node: Node) -> Node | None:
    graph = node.graph
    reached = upstream(graph, node.outputs[:1], lambda other, at: other in _KEEPS_LEVELS and not at)
    makers = map(graph.producer, reached)
    return next((maker for maker in makers if maker and maker.op_type.endswith("Concat")), None)


def _float_node(sides: Sides, blame: Blame, tensor: QuantizedTensor) -> str | None:
    """The node to exclude, under the float model's name. An input goes with its first reader."""
    ours = sides.ours
    node = ours.graph.node(tensor.node)
    if tensor.kind == "weight" or node in DYNAMIC_SCALE_OPS:
        return blame.reference_node or blame.node
    if node not in QUANTIZE_OPS:
        return blame.reference_node or node.label
    readers = ours.readers.get(ours.root(tensor.source), ())
    kept = ours.core(tensor.source) or next(map(ours.core, readers), None)
    return kept.label if kept else None


def _spared(sides: Sides, quantizer: Node) -> tuple[float, float] | None:
    """The outputs' SNR as they are, and with one Q and DQ pair passing its input on."""
    run, graph, pairs = sides.ours.run, sides.ours.graph, sides.alignment.pairs
    if quantizer not in QUANTIZE_OPS - DYNAMIC_SCALE_OPS or quantizer.graph is not graph:
        return None
    expected = {t.id: pairs[Address(t.id)][1] for t in graph.outputs if Address(t.id) in pairs}
    if not (run.is_live and expected) or run.failure:
        return None
    judge = OutputJudge(graph, {id: slot.read() for id, slot in expected.items()})
    below = downstream(graph, quantizer.outputs, lambda node, _: node in _KEEPS_LEVELS)
    makers = filter(None, map(graph.producer, below))
    spared = run
    for node in [node for node in makers if node is quantizer or repeats_rounding(run, node)]:
        matched = sides.alignment.matches.get(node.inputs[0])
        real = spared[node.inputs[0]]
        if matched and matched.clamp:
            real = np.clip(real, *matched.clamp)
        readers = (r for r in graph.consumers(node.outputs[0]) if r in DEQUANTIZE_OPS)
        if ids := [reader.outputs[0] for reader in readers if reader.outputs[0] in spared]:
            spared = spared.override(dict.fromkeys(ids, real))
        if spared.failure:
            return None
    after = judge.snr_db(spared.outputs)
    return None if spared is run else (judge.snr_db(run.outputs), after)
