"""Inputs whose names were given in the wrong order, so that each does another's job."""

from collections.abc import Iterator, Mapping
from itertools import combinations, islice

import numpy as np

from onnxscope.comparison.alternatives.search import LEAST_GAIN_DB
from onnxscope.comparison.references.preparation import Sides
from onnxscope.comparison.second_sample import few_wrong_labels
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.display import join_words
from onnxscope.findings import Edit, Finding, Source
from onnxscope.graph import Address
from onnxscope.inputs import Value
from onnxscope.phrases import phrase, public
from onnxscope.verification import Agreement, Tolerance, Trials, compare_outputs, precision_of_run

Swaps = tuple[tuple[str, str], ...]
_MOST_TRIED = 6  # Each is a run of the whole model. Three inputs have five other orders.


def swapped_names_finding(
    sides: Sides, outputs: list[Difference], tolerance: Tolerance
) -> Finding | None:
    """None unless the outputs match the reference once some inputs are exchanged."""
    run, wrong = sides.ours.run, [output for output in outputs if not output.match]
    if not wrong or run.failure or not run.is_live or run.overridden:
        return None
    if few_wrong_labels(sides, outputs):
        return None
    expected = {d.tensor: sides.alignment.pairs[Address(d.tensor)][1].read() for d in outputs}
    trials, precision = Trials(run.graph, run.inputs, run.options), precision_of_run(run)
    for swaps in islice(_other_orders(run.inputs), _MOST_TRIED):
        edits = [Edit("swap_inputs", a, {"other": b, "evidence": "reference"}) for a, b in swaps]
        trial = trials.attempt(
            edits, lambda got: compare_outputs(got, expected, tolerance, precision)
        )
        if not (trial and isinstance(trial.check, Agreement)):
            continue
        after = trial.check.metrics[wrong[0].tensor].scaled_snr_db
        if after < wrong[0].scaled_snr_db + LEAST_GAIN_DB:
            continue
        names = list(dict.fromkeys(name for pair in swaps for name in pair))
        text = phrase(
            "swap the feeds {swaps}, or export again with input_names in forward() order",
            swaps=public(", and then ".join(map(join_words, swaps))),
        )
        return Finding(
            kind="mismatch",
            severity="error",
            message=phrase(
                "{inputs} are swapped between the model and the reference",
                inputs=public(join_words(names)),
            ),
            cause=phrase(
                "the model uses each as the reference uses another. An export gives input_names "
                "by position, whatever the arguments are called"
            ),
            sources=tuple(Source("input", name) for name in names),
            fix=trial.fix(text, "the outputs match the reference"),
        )
    return None


def _other_orders(feeds: Mapping[str, Value]) -> Iterator[Swaps]:
    """The swaps that keep each input's dtype and shape: of two inputs, and among just three."""
    alike: dict[object, list[str]] = {}
    for name, value in feeds.items():
        if isinstance(value, np.ndarray):
            alike.setdefault((value.dtype, value.shape), []).append(name)
    for names in sorted(alike.values(), key=len):
        pairs = combinations(names, 2)
        yield from (((a, b),) for a, b in pairs if not np.array_equal(feeds[a], feeds[b]))
        if len(names) == 3:
            a, b, c = names
            yield from (((a, b), (b, c)), ((b, c), (a, b)))
