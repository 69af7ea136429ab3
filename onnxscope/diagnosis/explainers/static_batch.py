"""Feeds that are sensible, for a model whose batch is declared too narrowly."""

from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.display import join_words
from onnxscope.findings import Edit, Finding
from onnxscope.inputs import check_feeds
from onnxscope.phrases import phrase, public
from onnxscope.shapes import Analysis
from onnxscope.transforms import Names, apply_edits
from onnxscope.verification import RUNS, rows_agree


def reblame(context: Context, findings: list[Finding]) -> list[Finding]:
    """The findings of bad feeds, or one in their place if a dynamic batch is shown to be right."""
    graph, feeds = context.graph, context.feeds
    problems = check_feeds(graph, feeds) if findings and not graph.faults else ()
    if not problems or any(problem.kind != "size" for problem in problems):
        return findings
    narrow = {
        (problem.name, axis): (declared, fed)
        for problem in problems
        if isinstance(value := feeds[problem.name], np.ndarray)
        for axis, (declared, fed) in enumerate(
            zip(graph.declarations[problem.name].shape or (), value.shape, strict=True)
        )
        if isinstance(declared, int) and declared != fed
    }
    if len(set(narrow.values())) != 1 or len(narrow) != len(problems):
        return findings
    [(size, fed)] = set(narrow.values())
    if not (size and fed and (name := _batch_name(context, [a for _, a in narrow], size, fed))):
        return findings
    # These are slow to import, and sound feeds never come this far.
    from onnxscope.diagnosis.explainers.freed_fixes import ROWS_AGREE, runner
    from onnxscope.shapes.frozen_dims import free_sizes

    edits = [Edit("free_axis", input, {"axis": axis, "name": name}) for input, axis in narrow]
    analysis = Analysis(apply_edits(graph, {}, edits)[0])
    symbol = str(analysis.inputs.spellings[name])
    wanted = analysis.sizes_of(context.input_shapes)
    freed = free_sizes(analysis, {**wanted, symbol: size}, wanted, search_reshapes=True)
    edits += [*freed.edits, *_output_declarations(freed.analysis)]
    new = runner(context, apply_edits(graph, {}, edits)[0])
    evidence = context.as_user.attempt(edits)
    if not (
        evidence
        and rows_agree(new, runner(context, graph), feeds, analysis.input_axes(symbol), size)
    ):
        return findings
    axes = public(join_words((f"axis {axis} of {input}" for input, axis in narrow), most=4))
    turned = findings[0].fix
    if turned and turned.verified and all(edit.action == "transpose" for edit in turned.edits):
        # One sequence that is fed batch-first also reads as a batch of sequences of one step.
        doubt = phrase("if it is a batch as it stands, make {axes} dynamic instead", axes=axes)
        fix = replace(turned, kind="workaround", outcome=RUNS, loses=doubt)
        return [replace(findings[0], fix=fix), *findings[1:]]
    cause = phrase(
        "the feed is sensible, and the declaration too narrow: "
        "the export fixed the batch at {size:,} on {axes}",
        size=public(size),
        axes=axes,
    )
    text = phrase(
        "make {axes} dynamic{more}",
        axes=axes,
        more=public(f", and {freed.text}" if freed.edits else ""),
    )
    return [replace(findings[0], cause=cause, fix=evidence.fix(text, proof=ROWS_AGREE))]


def _batch_name(context: Context, axes: list[int], size: int, fed: int) -> str | None:
    """The name to declare: that of a dynamic dim which these axes hold back, or a new one."""
    analysis = context.analysis
    for name, fed_size in context.sizes.items():
        if (
            fed_size == fed
            and analysis.limits[name].frozen == size
            and analysis.symbols[name].declared
        ):
            return analysis.symbols[name].declared
    # Past the first axis, only a 1 is taken for a batch, as in [length, 1, features].
    return Names(analysis.inputs.spellings).fresh("batch") if 0 in axes or size == 1 else None


def _output_declarations(analysis: Analysis) -> list[Edit]:
    """Outputs were declared with the old batch too. An axis that now varies gets its name."""
    edits = []
    for tensor in analysis.graph.outputs:
        declared, inferred = tensor.declared, analysis.types[tensor.id].shape
        if not (declared and declared.shape):
            continue
        if inferred is None or len(inferred) != len(declared.shape):
            inferred = (None,) * len(declared.shape)
        names = {name: analysis.symbols[name].declared for name in analysis.limits}
        shape = tuple(
            old if isinstance(old, str) else new if isinstance(new, int) else names.get(new or "")
            for old, new in zip(declared.shape, inferred, strict=True)
        )
        if shape != declared.shape:
            edits.append(
                Edit("declare", tensor.id, {"type": replace(declared, shape=shape).to_dict()})
            )
    return edits
