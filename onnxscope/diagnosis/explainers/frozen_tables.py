"""An index that is out of range because the export froze the table's size, or the index itself."""

from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.freed_fixes import (
    edited_feeds,
    freed_fix,
    is_unchanged,
    is_unchanged_at,
    runner,
)
from onnxscope.diagnosis.explainers.frozen_dims import frozen_cause
from onnxscope.diagnosis.explainers.indices import Indexing
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph.analysis import SCATTER_OPS, pattern_of
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Step
from onnxscope.shapes import Analysis, DimOrigin, source_of
from onnxscope.shapes.frozen_dims import formula_of, free_sizes, traced_sizes
from onnxscope.transforms import Formula, apply_edits

_UNCHANGED = phrase("the model runs, and where the old size fits, its outputs are unchanged")


def reblame(context: Context, step: Step, finding: Finding) -> Finding:
    """The finding of a bad index, with the blame moved to a buffer that was frozen too small."""
    indexing = Indexing.of(step)
    if indexing is None or step.node not in SCATTER_OPS or indexing.value < 0:
        return finding
    trace = context.tracer.extents.at(step.iterations)
    origins = trace.origins(indexing.table.address.id, indexing.axis)
    if not origins or not all(origin.kind in ("constant", "weight") for origin in origins):
        return finding
    return (
        _frozen_with_an_input(context, finding, origins)
        or _frozen_count(context, step, indexing, finding, origins[0])
        or finding
    )


def _frozen_with_an_input(
    context: Context, finding: Finding, origins: list[DimOrigin]
) -> Finding | None:
    """The buffer later meets an input's axis, as one row for each node of a graph does."""
    analysis, fed = context.analysis, context.sizes
    if not analysis.misfits(fed) or not (working := traced_sizes(analysis, fed)):
        return None
    freed = free_sizes(analysis, working, fed)
    baked = {operand.origin.tensor for operand in freed.operands}
    origin = next((origin for origin in origins if origin.tensor in baked), None)
    if origin is None or not (fix := freed_fix(context, freed, working)):
        return None
    symbol = next(analysis.symbols[name] for name in fed if fed[name] != working[name])
    cause = frozen_cause(context, symbol.tensor, symbol.axis, working[symbol.name], origin)
    return _blamed(context, finding, origin, cause, fix)


def _frozen_count(
    context: Context, step: Step, indexing: Indexing, finding: Finding, origin: DimOrigin
) -> Finding | None:
    """A buffer of one value, sized at export by a count such as `int(ids.max()) + 1`."""
    graph, node, ids = context.graph, step.node, indexing.indices.array[indexing.peers]
    buffer, maker = node.inputs[0], graph.producer(node.inputs[0])
    is_filled = maker and maker.standard_op == "ConstantOfShape"
    if not is_filled and pattern_of(graph, buffer, indexing.axis) not in ("zeros", "one value"):
        return None

    def grown(size: Formula) -> tuple[Edit, ...]:
        sizes = [size if at == indexing.axis else None for at in range(len(indexing.table.shape))]
        arguments = {"position": 0, "form": "repeat", "sizes": sizes}
        return (Edit("compute_operand", node.outputs[0], arguments),)

    size, words = ["count", node.inputs[1]], "the largest index plus one"
    if name := _declared_rows(context, grown(indexing.rows + 1), indexing.rows):
        size, words = formula_of(context.analysis, context.analysis.inputs.spellings[name]), name
    elif len(np.unique(ids)) != ids.max() + 1 or indexing.axes.size > 1:
        return None  # Counted ids have no gaps. A stray one, or ids that start at 1, are wrong.
    # A weight that needs the old size makes this fail: then the size was designed.
    if not (evidence := context.trials.attempt(grown(size))):
        return None
    new, old = runner(context, apply_edits(graph, {}, evidence.edits)[0]), runner(context, graph)
    if name:
        sizes = {**context.sizes, str(context.analysis.inputs.spellings[name]): indexing.rows}
        is_proven = is_unchanged_at(context, new, old, sizes)
    else:
        source = finding.sources[0]
        clip = Edit("clip", source.name, {"min": 0, "max": indexing.rows - 1})
        is_proven = source.kind == "input" and is_unchanged(new, old, edited_feeds(context, [clip]))
    proof = _UNCHANGED if is_proven else None
    cause = phrase(
        "the export froze this buffer at {rows:,} rows. It holds one value and nothing learned, "
        "and no weight needs that size, so the ids are sound: clipping them would merge groups",
        rows=public(indexing.rows),
    )
    text = phrase("compute its size in the graph, as {words}", words=public(words))
    return _blamed(context, finding, origin, cause, evidence.fix(text, proof=proof))


def _declared_rows(context: Context, one_more: tuple[Edit, ...], rows: int) -> str | None:
    """The input dim that an output declares for the axis which has the buffer's rows."""
    before, after = context.analysis, Analysis(apply_edits(context.graph, {}, one_more)[0])
    for tensor in context.graph.outputs:
        shapes = (
            tensor.declared and tensor.declared.shape,
            *(a.facts[tensor.id].shape for a in (before, after)),
        )
        for name, old, new in zip(*(shape or () for shape in shapes), strict=False):
            if (old, new) == (rows, rows + 1) and name in before.inputs.spellings:
                return str(name)
    return None


def _blamed(context: Context, finding: Finding, origin: DimOrigin, cause: str, fix: Fix) -> Finding:
    sources = (source_of(context.graph, origin), *finding.sources[:1])
    return replace(finding, cause=cause, sources=sources, path=origin.path, fix=fix)
