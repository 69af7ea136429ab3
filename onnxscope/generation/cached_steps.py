"""Says why a cached step differs from an uncached run. Each cause is tried before it is named."""

from dataclasses import replace

from onnxscope.findings import Finding, Fix, Source
from onnxscope.generation.bad_step import BadStep
from onnxscope.generation.cache_faults import (
    frozen_state,
    idle_cache,
    pasts_read,
    short_cache,
    swapped_caches,
    wrong_cache,
)
from onnxscope.generation.departure import Departure
from onnxscope.generation.distance import distance
from onnxscope.generation.position_faults import (
    constants_behind,
    idle_positions,
    stuck_positions,
    wrong_mask,
)
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.verification import measure

_MOST_PRINTED = 4
_CAUSES = (
    *(short_cache, swapped_caches, frozen_state, wrong_cache),
    # A mask that hides all cached tokens makes the caches idle too.
    *(idle_positions, stuck_positions, wrong_mask, idle_cache),
)


def cached_step_finding(bad: BadStep, step: int) -> Finding:
    cause, found = next(filter(None, (attempt(bad) for attempt in _CAUSES)), None), bad.departure
    symptom = phrase(
        "the cached step differs from an uncached run of the same {length:,} tokens, "
        "by {error:.2g} of the logits' spread",
        length=public(bad.uncached.new),
        error=public(distance(bad.turn.logits[-1], bad.uncached.logits[-1])),
    )
    finding = Finding(
        kind="mismatch",
        severity="error",
        **(found.node.place() if found else {}),
        step=step,
        message=cause.headline if cause else symptom,
        details=(
            *([("symptom", symptom)] if cause else []),
            *([("departs", _values_text(found))] if found else []),
        ),
    )
    if cause:
        return replace(finding, cause=cause.text, sources=cause.sources, fix=Fix(cause.advice))
    if found is None:
        return finding
    pasts = [Source("input", state.past) for state in pasts_read(bad)]
    return replace(
        finding,
        cause=phrase(
            "this node is the first to compute something else for the new token{mended}",
            mended=bad.mended_text(found),
        ),
        sources=(*pasts, *constants_behind(bad, found)) or (found.node.as_source(),),
    )


def _values_text(found: Departure) -> Phrase:
    if found.value.size <= _MOST_PRINTED:
        return phrase(
            "{tensor} is {value}, where the uncached run has {expected}",
            tensor=public(found.tensor),
            value=found.value.ravel(),
            expected=found.expected.ravel(),
        )
    metrics = measure(found.value, found.expected)
    return phrase(
        "{tensor} differs in {wrong:,} of {size:,} elements",
        tensor=public(found.tensor),
        wrong=public(metrics.mismatched),
        size=public(metrics.size),
    )
