"""How a difference is put in words."""

import math
from collections.abc import Sequence

from onnxscope.display import count, element_text, join_words, number_text
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.verification import Metrics, Slice

# The details of a finding that describe a group of nodes, and go once one of them is named.
GROUP_DETAILS = ("arises", "among", "only in", "with")


def decibel_text(snr_db: float) -> Phrase:
    return (
        phrase("exact") if snr_db == math.inf else phrase("{snr_db:.1f} dB", snr_db=public(snr_db))
    )


def extent_text(metrics: Metrics) -> Phrase:
    """Words that follow a tensor's name: `differs in 3 of 224 elements (11.0 dB)`."""
    if metrics.problem:
        return phrase("differs: {problem}", problem=metrics.problem)
    if metrics.identical:
        return phrase("is identical")
    share = phrase(
        "{wrong:,} of {elements}",
        wrong=public(metrics.non_finite or metrics.mismatched),
        elements=public(count(metrics.size, "element")),
    )
    if metrics.non_finite:
        return phrase("differs by a NaN or an infinity in {share}", share=share)
    text = (
        phrase("is within tolerance")
        if metrics.match
        else phrase("differs in {share}", share=share)
    )
    if not math.isfinite(metrics.snr_db):
        return text
    return phrase("{text} ({level})", text=text, level=decibel_text(metrics.snr_db))


def worst_element_text(metrics: Metrics, name: str) -> str:
    value, reference = number_text(metrics.worst_value), number_text(metrics.worst_reference)
    return f"{element_text(name, metrics.worst_index)} is {value}, not {reference}"


def indices_text(indices: Sequence[int]) -> str:
    """Such as `index 4`, `indices 4 to 6` or `indices 1, 5 and 9`."""
    if len(indices) > 2 and indices[-1] - indices[0] == len(indices) - 1:
        return f"indices {indices[0]} to {indices[-1]}"
    return f"{'indices' if indices[1:] else 'index'} {join_words(map(str, indices), most=4)}"


def slice_text(name: str, worst: Slice) -> Phrase:
    """How an output's worst channel or column fares."""
    if worst.zeroed:
        where = f"{indices_text(worst.zeroed)} along axis {worst.axis}"
        return phrase("{name} is all zeros at {where}", name=public(name), where=public(where))
    part, level = public(worst.subscript(name)), decibel_text(worst.snr_db)
    return phrase("{part} is at {level}", part=part, level=level)
