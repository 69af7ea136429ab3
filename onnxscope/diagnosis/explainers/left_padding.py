"""A row that is padded on the left, in a decoder that does not allow for that."""

from collections.abc import Iterator

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Node
from onnxscope.graph.analysis import Decoder, counted_only
from onnxscope.phrases import phrase, public
from onnxscope.runtime import ExecutionError
from onnxscope.verification import CachedSession, Outputs, compare_outputs, precision_of_run


def explain(context: Context, decoder: Decoder, attention: Node | None) -> Iterator[Finding]:
    if (name := decoder.mask) is None:
        return
    mask = context.feeds[name] != 0
    if not (rows := np.flatnonzero(~mask[:, :1].all(axis=1) & mask.any(axis=1))).size:
        return
    row = int(rows[0])
    padded = phrase("row {row} of {mask} is padded on the left", row=public(row), mask=public(name))
    if attention and decoder.has_buffer and counted_only(context.graph, name):
        yield Finding(
            kind="suspicious_value",
            severity="warning",
            **attention.place(),
            message=padded,
            cause=phrase(
                "the model only counts the mask's ones, and attends to that many tokens from the "
                "start: here to the padding, and not to the last tokens"
            ),
            sources=(Source("input", name, (row, 0), value=0),),
            fix=Fix(phrase("pad on the right, or run the rows one at a time")),
        )
    elif _positions_count_padding(context, decoder, name, row):
        # Only a note: the model may have been trained so, and then the export is faithful.
        context.notes.append(
            f"In this batch, {padded}, and it gives other results without that padding: the model "
            "takes no positions, and counts the padding in those that it makes. Unless it was "
            "trained so, export it with position_ids as an input, or run the rows one at a time."
        )


def _positions_count_padding(context: Context, decoder: Decoder, name: str, row: int) -> bool:
    """Whether the amount of padding changes a prompt's last scores, while its content does not."""
    mask, tokens = context.feeds[name], context.feeds[decoder.tokens]
    if decoder.positions or mask.shape != tokens.shape or not np.isin(mask, (0, 1)).all():
        return False
    start, caches = int(mask[row].argmax()), {cache.present for cache in decoder.growing}
    repadded = tokens.copy()
    repadded[row, :start] = next(iter(np.setdiff1d(tokens, tokens[row, :start])), tokens[row, -1])
    session = CachedSession(context.graph, context.trials.options)

    def last_scores(changed: Outputs) -> Outputs:
        outputs = session.run({**context.feeds, **changed})
        scores = (id for id in session.float_outputs if id not in caches)
        return {
            id: outputs[id][row, -1]
            for id in scores
            if outputs[id].ndim == 3 and len(outputs[id]) == len(mask) and outputs[id].size
        }

    try:
        as_fed, with_other_padding = last_scores({}), last_scores({decoder.tokens: repadded})
        unpadded = last_scores({decoder.tokens: tokens[:, start:], name: mask[:, start:]})
    except ExecutionError:
        return False
    precision = precision_of_run(context.run)
    # Any effect of the padding's tokens, as through dynamic quantization, leaves the cause open.
    return (
        bool(as_fed)
        and all(np.array_equal(with_other_padding[id], as_fed[id]) for id in as_fed)
        and not compare_outputs(as_fed, unpadded, precision=precision)
    )
