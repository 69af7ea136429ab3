"""Runs a prepared model beside its original."""

import math
from collections.abc import Iterator
from contextlib import suppress

from onnxscope.display import count
from onnxscope.errors import InputError, OnnxscopeError
from onnxscope.graph import Graph
from onnxscope.runtime import ExecutionError, Options
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.sample_inputs import generate_inputs
from onnxscope.shapes.sample_sizes import sizes_to_try
from onnxscope.transforms import Feeds, without_declarations
from onnxscope.verification import Unverified, compare_outputs, seeded_outputs


def verify(
    analysis: Analysis, prepared: Graph, feeds: Feeds | None, options: Options
) -> tuple[bool, str]:
    """Whether the two were seen to agree, and what was seen.

    It is False if the original could not be run. If they disagree, this raises OnnxscopeError.
    """
    # The original's declarations may be the very fault that is being repaired.
    original = without_declarations(analysis.graph)
    taken = {tensor.name for tensor in (*prepared.inputs, *prepared.defaults)}
    inputs = "generated inputs" if feeds is None else "the given inputs"
    problem, snrs = "no inputs could be generated for it", []
    for given in _generated(analysis) if feeds is None else [feeds]:
        try:
            expected = seeded_outputs(original, given, options)
        except ExecutionError as error:
            problem = f"the original does not run{'' if feeds else f' on {inputs}'}: {error}"
            continue
        try:
            found = seeded_outputs(prepared, {n: given[n] for n in given if n in taken}, options)
            agreement = compare_outputs(found, expected)
            agreement.require(f"on {inputs}")
        except (ExecutionError, Unverified) as error:
            how = "gives other values" if isinstance(error, Unverified) else "does not run"
            raise OnnxscopeError(
                f"Unlike the original, the prepared model {how}: {error}"
            ) from None
        snrs.append(agreement.snr_db)
    if not snrs:
        return False, problem
    # A folded operand is prepacked like a weight, which changes the order of a product's sums.
    how = "identical outputs" if min(snrs) == math.inf else "equal outputs, within rounding,"
    sets = f"{count(len(snrs), 'set')} of " if feeds is None else ""
    return True, f"{how} on {sets}{inputs}"


def _generated(analysis: Analysis) -> Iterator[Feeds]:
    for seed, sizes in enumerate(sizes_to_try(analysis)):
        with suppress(InputError):
            yield generate_inputs(analysis, sizes, seed)
