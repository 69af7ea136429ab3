"""frozen_dim for a lookup that serves every sample from the first, although the model runs."""

from collections.abc import Iterator

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.input_sizes import axis_text
from onnxscope.findings import Finding, Source
from onnxscope.phrases import phrase, public
from onnxscope.shapes.frozen_dims import edits_of, first_row_lookups
from onnxscope.transforms import apply_edits
from onnxscope.verification import rows_agree


def explain(context: Context) -> Iterator[Finding]:
    """The rows must differ from what each gives alone, and stop differing with the edit."""
    if not (lookups := list(first_row_lookups(context.analysis))):
        return
    # This is slow to import, and most models have no suspect.
    from onnxscope.diagnosis.explainers.freed_fixes import ROWS_AGREE, runner

    graph, first = context.graph, lookups[0]
    edits = edits_of(lookups)
    axes, old = context.analysis.input_axes(first.batch), runner(context, graph)
    if not axes.keys() <= context.feeds.keys() or rows_agree(old, old, context.feeds, axes, 1):
        return
    new = runner(context, apply_edits(graph, {}, edits)[0])
    if not (
        rows_agree(new, old, context.feeds, axes, 1) and (tried := context.trials.attempt(edits))
    ):
        return
    made, stored = graph.producer(first.indices), graph.tensor(first.indices)
    source = made.as_source() if made and stored.stored is None else Source("constant", stored.name)
    input, axis = next(iter(axes.items()))
    text = phrase(
        "read the batch from the tensor's shape, not with len() or int(), and export again; or {edit}",
        edit=public(first.text),
    )
    yield Finding(
        kind="frozen_dim",
        severity="warning",
        **first.node.place(),
        message=phrase("in a batch, it takes the first row for every sample"),
        cause=phrase(
            "{where} is declared dynamic, but the export stored the numbers of the rows "
            "for a batch of 1",
            where=public(axis_text(context, input, axis)),
        ),
        details=(("tested", "in a batch, rows do not come out as they do alone"),),
        sources=(source, Source("input_dim", input, axis=axis)),
        fix=tried.fix(text, proof=ROWS_AGREE),
        related=tuple(lookup.node.id for lookup in lookups[1:]),
    )
