"""Whether changes that make the outputs match on the given inputs hold on others too.

A Relu passes for a Relu6 while values stay small, and any change may put one label right.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from onnxscope.comparison.alternatives.search import Cause
from onnxscope.comparison.references.preparation import Sides
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.display import count
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit
from onnxscope.graph import has_non_finite, is_float
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import ExecutionError, run_untouched
from onnxscope.transforms import apply_edits
from onnxscope.verification import Outputs, Precision, Tolerance, compare_outputs

# Ops that agree near zero, such as clamps and approximations, part further out.
_WIDER = 10
# Wider values round more coarsely. An error below this level is taken for that.
_ROUNDING_DB = 60.0
# Each label has a fair chance of coming right, and a search tries dozens of changes.
_LEAST_LABELS = 4


class SecondSample:
    """The given inputs with noise in place of their floats, and the reference's outputs for them."""

    def __init__(
        self, sides: Sides, expected: Outputs, tolerance: Tolerance, precision: Precision
    ) -> None:
        self._run, self._tolerances = sides.ours.run, (tolerance, precision)
        random = np.random.default_rng(0)
        self._feeds = {name: _noise(fed, random) for name, fed in self._run.inputs.items()}
        self._unchanged = self._outputs(())
        if any(map(has_non_finite, (self._unchanged or {}).values())):
            # An input may go into a root or a logarithm, so it gets its own signs back.
            for name, fed in self._run.inputs.items():
                if self._feeds[name] is not fed:
                    self._feeds[name] = np.copysign(self._feeds[name], fed)
            self._unchanged = self._outputs(())
        self._theirs: Outputs | None = None
        try:
            theirs = sides.call(self._feeds) if sides.call else {}
        except (ExecutionError, OnnxscopeError):
            return  # The noise is outside what it takes, such as its categories.
        # Outputs that stay the same say nothing: a function may only return what was saved.
        if expected.keys() <= theirs.keys() and not compare_outputs(theirs, expected):
            is_defined = not any(has_non_finite(theirs[id]) for id in expected)
            self._theirs = {id: theirs[id] for id in expected} if is_defined else None

    def doubt(self, cause: Cause, edits: Sequence[Edit], labels: int) -> Phrase | None:
        """Why a cause is not shown to be right. `edits` are those of all causes together.

        `labels` is what `few_wrong_labels` gave.
        """
        changed = self._outputs(edits) if self._theirs or cause.rivals else None
        if self._theirs and changed:
            if not self._agree(changed, self._theirs):
                return phrase("on noise in place of the float inputs, the outputs still differ")
            if not labels or not self._agree(self._unchanged, self._theirs):
                return None
        if doubt := cause.alternatives[0].doubt:
            return doubt
        if labels:
            return phrase(
                "it puts only {labels} right, which a wrong change may do by chance. Compare "
                "more samples, or the scores",
                labels=public(count(labels, "label or flag", "labels or flags")),
            )
        for rival in cause.rivals if changed else ():
            others = {edit.target: edit for edit in (*edits, *rival.edits)}
            if not self._agree(self._outputs(list(others.values())), changed or {}):
                return phrase(
                    "these inputs also match if you {advice}, which gives other outputs on others",
                    advice=rival.alternatives[0].advice,
                )
        return None

    def _outputs(self, edits: Sequence[Edit]) -> Outputs | None:
        try:
            graph = apply_edits(self._run.graph, {}, edits)[0]
            return run_untouched(graph, self._feeds, self._run.options)
        except (ExecutionError, OnnxscopeError):
            return None

    def _agree(self, outputs: Outputs | None, expected: Outputs) -> bool:
        if outputs is None:
            return False
        found = compare_outputs(outputs, expected, *self._tolerances).metrics.values()
        return all(one.match or (not one.problem and one.snr_db > _ROUNDING_DB) for one in found)


def few_wrong_labels(sides: Sides, differences: Iterable[Difference]) -> int:
    """How many labels or flags differ, if that is all, and too few to test a change on. Else 0."""
    wrong = [found for found in differences if not found.match]
    most = max((found.mismatched for found in wrong), default=0)
    if most >= _LEAST_LABELS or any(found.problem for found in wrong):
        return 0
    pairs = (sides.alignment.pairs[sides.ours.graph.address(found.tensor)] for found in wrong)
    return most if all(_holds_labels(slot.read()) for _, slot in pairs) else 0


def _holds_labels(value: Value) -> bool:
    """Whether its elements are picked from a few, so that they can match by chance."""
    if not isinstance(value, np.ndarray):
        return False
    return not is_float(value.dtype.name) or bool(np.isin(value, (0, 1)).all())


def _noise(fed: Value, random: np.random.Generator) -> Value:
    """Ids, sizes, masks and single numbers stay, since a model may rely on what they can be."""
    if not isinstance(fed, np.ndarray) or fed.size < 2 or _holds_labels(fed):
        return fed
    with np.errstate(all="ignore"):
        values = fed.astype(np.float64)
        noise = random.normal(values.mean(), _WIDER * values.std(), fed.shape).astype(fed.dtype)
    return noise if np.isfinite(noise).all() else fed
