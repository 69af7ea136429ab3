"""Numbers that no table can list, and that are fitted to the expected values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.alternatives.search import Budget
from onnxscope.comparison.alternatives.table import Alternative, Site
from onnxscope.display import join_words
from onnxscope.findings import Edit
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import dependence_of, op_set
from onnxscope.phrases import phrase
from onnxscope.verification import Array, Outputs, as_table, compare_outputs

# One number can always be fitted to one element, and by luck to a few.
_LEAST_ELEMENTS = 8
# A fitted number makes any error smaller, so it must all but remove this one.
_LEAST_GAIN_DB = 30.0
_MOST_STEPS = 7
_MOST_OPERANDS = 32
# A step must point at least this well along the error, as a cosine.
_LEAST_ALIGNMENT = 0.5
_TAKES_A_NUMBER = op_set("Add Div Mul Pow Sub")
_HAS_BASE_VALUES = op_set(ml="TreeEnsembleClassifier TreeEnsembleRegressor")
# What a converter writes when it does not read the base score. XGBoost's was 0.5 before it was fitted.
_DEFAULT_BASE_VALUES = (0.0, 0.5)


@dataclass(frozen=True, slots=True)
class FittedOperand:
    """With `meant` for the operand `own` of these `nodes`, the results are the expected ones."""

    nodes: tuple[Node, ...]
    tensor: str
    own: float
    meant: float

    @property
    def is_round(self) -> bool:
        """Whether `meant` is a whole number, its root, or the inverse of either."""
        is_moderate = 1e-3 < abs(self.meant) < 1e3
        numbers = (abs(self.meant) ** power for power in (1, -1, 2, -2) if is_moderate)
        return any(0.5 < n < 1e3 and abs(n - round(n)) < 1e-3 for n in numbers)


def fit_operands(
    experiment: Experiment, nodes: Sequence[Node], budget: Budget
) -> list[FittedOperand]:
    """Each scalar operand with another value for which the difference goes. Round ones come first.

    Equal operands of one op are changed together, since a converter repeats its mistake.
    """
    alike: dict[tuple[str, int, float], dict[str, list[Node]]] = {}
    run = experiment.run
    for node in (node for node in nodes if node in _TAKES_A_NUMBER):
        site = Site(node, run, experiment.iterations)
        for at, id in enumerate(node.inputs):
            found = run.type(site.address(id)) if site.address(id) in run else None
            if found and is_float(found.dtype) and set(found.shape or ()) <= {1}:
                key = node.op_type, at, float(site.value(id).item())
                alike.setdefault(key, {}).setdefault(id, []).append(node)
    groups = [readers for (*_, own), readers in alike.items() if np.isfinite(own)]
    results = experiment.results() if groups else None
    sides, error = _both_sides(experiment, results), _error(experiment, results)
    # Copies of one element, as an input of zeros gives, count as one.
    if sides is None or error is None or len(np.unique(sides[0] + 1j * sides[1])) < _LEAST_ELEMENTS:
        return []
    levels = dependence_of(run.graph)
    single = [{id: some} for readers in groups if len(readers) > 1 for id, some in readers.items()]
    for stage in (groups, single):
        fits = (_fit(experiment, readers, error, budget) for readers in stage[:_MOST_OPERANDS])
        if fitted := list(filter(None, fits)):
            return sorted(fitted, key=lambda one: (not one.is_round, levels[one.tensor]))
    return []


def _both_sides(experiment: Experiment, results: Outputs | None) -> tuple[Array, Array] | None:
    """The result and the expected value, if they are enough floats to fit a number to."""
    id, expected = next(iter(experiment.expected.items()))
    ours, theirs = np.asarray(as_table((results or {}).get(id))), np.asarray(as_table(expected))
    if not (is_float(ours.dtype.name) and is_float(theirs.dtype.name)):
        return None
    if ours.shape != theirs.shape or ours.size < _LEAST_ELEMENTS:
        return None
    return ours.astype(np.float64), theirs.astype(np.float64)


def _error(experiment: Experiment, results: Outputs | None) -> Array | None:
    if (sides := _both_sides(experiment, results)) is None:
        return None
    with np.errstate(all="ignore"):
        error: Array = np.where(sides[0] == sides[1], 0, sides[0] - sides[1]).ravel()
        return error if np.isfinite(error @ error) else None


def _fit(
    experiment: Experiment, readers: dict[str, list[Node]], error: Array, budget: Budget
) -> FittedOperand | None:
    """By the secant method. Most operands are ruled out by the first step."""
    nodes = tuple(node for some in readers.values() for node in some)
    site, first = Site(nodes[0], experiment.run, experiment.iterations), next(iter(readers))
    own, enough = float(site.value(first).item()), error @ error * 10 ** (-_LEAST_GAIN_DB / 10)
    # A result is nearer to linear in a divisor's inverse.
    power = -1 if own and nodes[0].op_type == "Div" and nodes[0].inputs[1] == first else 1
    last, guess, found = own**power, 1.1 * own**power or 0.1, None
    for _ in range(_MOST_STEPS):
        if budget.is_spent or (power < 0 and not guess):
            break
        budget.spend(experiment, nodes)
        with np.errstate(over="ignore"):
            values = {id: np.full_like(site.value(id), guess**power) for id in readers}
        results = experiment.results(values=values)
        if results is None or (new := _error(experiment, results)) is None:
            break
        tolerances = experiment.tolerance, experiment.precision
        if new @ new < enough and compare_outputs(results, experiment.expected, *tolerances):
            found, enough = FittedOperand(nodes, first, own, guess**power), new @ new
        change = new - error
        if (change @ error) ** 2 <= _LEAST_ALIGNMENT**2 * (change @ change) * (error @ error):
            break
        step = (guess - last) * float(change @ new / (change @ change))
        last, guess, error = guess, guess - step, new
    return found


def base_value_hints(experiment: Experiment, node: Node) -> Iterator[Alternative]:
    """A tree ensemble's scores may all lack the same amount, such as XGBoost's base_score."""
    sides = _both_sides(experiment, experiment.results()) if node in _HAS_BASE_VALUES else None
    if sides is None:
        return
    link = node.attribute("post_transform", "NONE")
    own = np.array(node.attribute("base_values") or [0.0])
    with np.errstate(all="ignore"):
        ours, theirs = (_scores(side.reshape(len(side), -1), link) for side in sides)
        gaps = theirs - ours
    gaps = gaps[np.isfinite(gaps).all(1)]
    # Rows with the same scores cannot tell a base value from the leaves that they end in.
    if not len(gaps) or len(np.unique(ours, axis=0)) < 3:
        return
    shift = np.median(gaps, 0)
    if len(shift) == 2 and len(own) == 1 and node.op_type.endswith("Classifier"):
        shift = shift[1:]  # Two classes share one score.
    if len(own) in (1, len(shift)) and shift.any():
        numbers = {"own": own, "meant": own + shift}
        words = {name: join_words(f"{n:.6g}" for n in some) for name, some in numbers.items()}
        cause = phrase(
            "its scores start from base_values of {own}, and the reference's from {meant}, as when "
            "a converter leaves out the base score",
            **words,
        )
        advice = phrase("set base_values to {meant}", meant=words["meant"])
        changed = {"attributes": {"base_values": numbers["meant"].tolist()}}
        edit = Edit("rewrite_node", node.id, changed)
        doubt = phrase("these rows may instead all end in one leaf whose weight is wrong")
        is_left_out = np.isin(own, _DEFAULT_BASE_VALUES).all()
        yield Alternative(
            node, "base_values", "fitted", cause, advice, edit, None if is_left_out else doubt
        )


def _scores(results: Array, link: str) -> Array:
    if link == "LOGISTIC":
        return np.asarray(np.log(results / (1 - results)))
    if link == "SOFTMAX":
        return np.asarray(np.log(results) - np.log(results).mean(1, keepdims=True))
    return results
