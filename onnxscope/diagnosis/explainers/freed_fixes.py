"""Tries a model whose frozen sizes were freed, and looks for evidence that it is right."""

from collections.abc import Sequence
from functools import partial

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.input_sizes import edits_for_sizes
from onnxscope.display import join_words
from onnxscope.errors import InputError
from onnxscope.findings import Edit, Fix
from onnxscope.graph import Graph
from onnxscope.phrases import phrase, public
from onnxscope.runtime import ExecutionError
from onnxscope.shapes import Sizes, generate_inputs, is_batch
from onnxscope.shapes.frozen_dims import FreedSizes, frozen_constants_of
from onnxscope.transforms import Feeds, apply_edits
from onnxscope.verification import (
    Runner,
    compare_outputs,
    rows_agree,
    seeded_outputs,
    takes_rows_alone,
)

EXPORT_AGAIN = phrase("read that size from the tensor's shape, and export again")
ROWS_AGREE = phrase("the model runs, and each row gives what the original gives for it")


def freed_fix(context: Context, freed: FreedSizes, working: Sizes) -> Fix | None:
    """The fix that makes these edits, or None if the model still fails or is shown to be wrong."""
    if not (evidence := context.trials.attempt(freed.edits)):
        return None
    analysis = context.analysis
    changed = {n: size for n, size in working.items() if context.sizes.get(n, size) != size}
    new, old = runner(context, freed.analysis.graph), runner(context, context.graph)
    unproven, has_wrong_rows = {}, False
    for name, size in changed.items():
        feeds = edited_feeds(
            context, edits_for_sizes(context, {**working, name: context.sizes[name]})
        )
        rows = feeds, analysis.input_axes(name), size
        if not rows_agree(new, old, *rows):
            unproven[name] = size
            # A size of 1 fits anywhere in a shape, so only rows show that it was put in its place.
            has_wrong_rows |= size == 1 or (
                is_batch(analysis, name) and takes_rows_alone(old, *rows)
            )
    text = phrase("{advice}; or {edit}", advice=EXPORT_AGAIN, edit=public(freed.text))
    # Rows agree with a scale or a window that is frozen too, but no model scales by its batch.
    suspects = (name for name in changed if name in unproven or not is_batch(analysis, name))
    baked = [
        f"{analysis.symbols[name].declared or name}={changed[name]} is also baked into {node.label}"
        for name in suspects
        for node in frozen_constants_of(freed.analysis, working, name)
    ]
    if not (unproven or baked):
        return evidence.fix(text, proof=ROWS_AGREE)
    if not is_unchanged_at(context, new, old, working):
        return None
    sizes = join_words(f"{analysis.symbols[n].declared or n}={s}" for n, s in unproven.items())
    doubts = [
        *(["rows do not come out as they do alone"] if has_wrong_rows else []),
        *freed.guesses,
        *baked,
    ]
    if doubts:
        return evidence.fix(text, loses=phrase("it may be wrong: {doubt}", doubt=public(doubts[0])))
    proof = phrase(
        "the model runs, and at {sizes}, where the original works, its outputs are unchanged",
        sizes=public(sizes),
    )
    return evidence.fix(text, proof=proof)


def runner(context: Context, graph: Graph) -> Runner:
    """Runs a version of the model. Each session is new, so that random ops draw alike."""
    return partial(seeded_outputs, graph, options=context.trials.options)


def edited_feeds(context: Context, edits: Sequence[Edit]) -> Feeds:
    return apply_edits(context.graph, context.feeds, edits)[1]


def is_unchanged_at(context: Context, new: Runner, old: Runner, sizes: Sizes) -> bool:
    """Whether both agree at these sizes. Resized ids may point nowhere, so it also generates some."""
    resized = edited_feeds(context, edits_for_sizes(context, sizes))
    if is_unchanged(new, old, resized):
        return True
    try:
        return is_unchanged(new, old, generate_inputs(context.analysis, sizes))
    except InputError:
        return False


def is_unchanged(new: Runner, old: Runner, feeds: Feeds) -> bool:
    """Whether both models run on these feeds, and agree."""
    try:
        return bool(compare_outputs(new(feeds), old(feeds)))
    except ExecutionError:
        return False
