"""Searches the table for the alternatives that make a difference go away."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.comparison.alternatives import rows  # noqa: F401  (It fills the table.)
from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.alternatives.table import (
    ONLY_TOGETHER,
    ROWS,
    Alternative,
    Site,
    alternatives_at,
)
from onnxscope.findings import Edit
from onnxscope.graph import Node
from onnxscope.graph.analysis import needed_nodes
from onnxscope.verification import Agreement

# A result that only slips inside the tolerance proves nothing: the error must fall to a quarter.
LEAST_GAIN_DB = 12.0
# With several faults, repairing one gains little. A change below this is taken as no change.
_NOTICEABLE_DB = 0.5
_CLEAR_STEP_DB = 6.0
# Above this, float32 rounding decides which of two results is closer.
_BEST_DB, _WORST_DB = 120.0, -60.0
_MOST_ROUNDS = 6
# The work is about 150 runs of all of MiniLM on a sentence: some 15 seconds.
_MOST_TRIALS, _MOST_WORK = 500, 12e9

Choices = Mapping[Node, Alternative]


@dataclass(frozen=True, slots=True)
class Cause:
    """One alternative that an experiment confirmed, at each node that needs it, in running order.

    `rivals` are other alternatives for the same nodes that these inputs do not tell from it.
    """

    alternatives: tuple[Alternative, ...]
    rivals: tuple["Cause", ...] = ()

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(alternative.edit for alternative in self.alternatives)


@dataclass(frozen=True, slots=True)
class Explanation:
    """The `causes` that together remove a difference; none if no alternative does.

    `tried` counts the experiments. They are not `complete` if the budget ran out first.
    """

    causes: tuple[Cause, ...]
    tried: int
    complete: bool


class Budget:
    """The experiments that one comparison may still run."""

    def __init__(self) -> None:
        self.used, self.work = 0, 0

    @property
    def is_spent(self) -> bool:
        return self.used >= _MOST_TRIALS or self.work > _MOST_WORK

    def spend(self, experiment: Experiment, changed: Iterable[Node]) -> None:
        """Count one run of all that lies below these nodes."""
        self.used += 1
        self.work += experiment.work_below(changed)


def find_causes(
    experiment: Experiment,
    suspects: Iterable[Node] | None = None,
    *,
    hints: Sequence[Alternative] = (),
    budget: Budget | None = None,
) -> Explanation:
    """Try the table's alternatives until the experiment's results are the expected ones.

    Args:
        experiment: A run, and what a reference gave for its outputs or for other tensors.
        suspects: The nodes to change. The default is all that the expected tensors come from.
        hints: Alternatives that are not from the table, which are tried first.
        budget: One that several searches share.

    Returns:
        The causes, each with its words and its edits.

    >>> found = find_causes(Experiment(onnxscope.run(model, inputs), other_runtimes_outputs))
    >>> [cause.alternatives[0].cause for cause in found.causes]
    """
    run = experiment.run
    if suspects is None:
        needed = set(needed_nodes(run.graph, experiment.expected))
        suspects = [node for node in run.graph.walk() if node in needed]
    sites = (site for node in suspects for site in _sites(experiment, node))
    alternatives = [found for site in sites for found in alternatives_at(site)]
    return _Search(experiment, [*alternatives, *hints], budget or Budget()).explanation()


def _sites(experiment: Experiment, node: Node) -> Iterator[Site]:
    """The node, and those of its subgraphs. In a loop, a row sees the last iteration."""
    run, iterations = experiment.run, experiment.iterations
    yield Site(node, run, iterations)
    for inner in (inner for body in node.bodies.values() for inner in body.walk()):
        seen = run.iterations(next(filter(None, inner.outputs)))
        for at in [at for at in seen if at[: len(iterations)] == iterations][-1:]:
            yield Site(inner, run, at)


class _Search:
    def __init__(
        self, experiment: Experiment, alternatives: Sequence[Alternative], budget: Budget
    ) -> None:
        self._experiment, self._alternatives, self._budget = experiment, alternatives, budget
        self._tried, self._start = 0, _BEST_DB

    def explanation(self) -> Explanation:
        before = self._experiment.agreement() if self._alternatives else None
        self._start = _score(before)
        chosen = self._climb() if before is not None and self._start < _BEST_DB else None
        causes = () if chosen is None else self._causes(self._fewest(chosen))
        return Explanation(causes, self._tried, bool(causes) or not self._budget.is_spent)

    def _try(self, choices: Choices) -> tuple[bool, float]:
        """Whether the difference goes, and how close the results are."""
        self._tried += 1
        self._budget.spend(self._experiment, choices)
        found = self._experiment.agreement([choice.edit for choice in choices.values()])
        score = _score(found)
        return bool(found) and score >= min(self._start + LEAST_GAIN_DB, _BEST_DB), score

    def _climb(self) -> Choices | None:
        """Keep the change that helps most, until the difference is gone or nothing helps."""
        chosen: Choices = {}
        level = self._start
        stages = self._stages()
        for _ in range(_MOST_ROUNDS):
            best, best_level = chosen, level
            for stage in stages:
                for candidate in stage:
                    if self._budget.is_spent:
                        return None
                    if (choices := {**chosen, **candidate}) == chosen:
                        continue
                    is_gone, score = self._try(choices)
                    if is_gone:
                        return choices
                    if score > best_level:
                        best, best_level = choices, score
                if best_level >= level + _CLEAR_STEP_DB:
                    break
            if best_level < level + _NOTICEABLE_DB:
                break
            chosen, level = best, best_level
        return None

    def _stages(self) -> list[list[Choices]]:
        """A converter repeats its mistake, so try all alike nodes, then each module's, then each."""
        seen: list[Choices] = []
        stages: list[list[Choices]] = []
        sizes = Counter(alternative.row for alternative in self._alternatives)
        ordered = sorted(
            self._alternatives, key=lambda found: (found.row in ROWS, sizes[found.row])
        )
        for part in (lambda _: (), lambda n: n.scope[:1], lambda n: n.scope[-1:], lambda n: n):
            groups: dict[object, dict[Node, Alternative]] = {}
            for found in (f for f in ordered if not (stages and f.row in ONLY_TOGETHER)):
                groups.setdefault((found.row, found.choice, part(found.node)), {})[found.node] = (
                    found
                )
            stages.append([group for group in groups.values() if group not in seen])
            seen += stages[-1]
        return stages

    def _fewest(self, chosen: Choices) -> Choices:
        """Without the changes that the result does not need."""
        level = self._try(chosen)[1] if len(chosen) > 1 else 0.0
        for node in list(chosen):
            if len(chosen) > 1 and not self._budget.is_spent:
                fewer = {other: choice for other, choice in chosen.items() if other is not node}
                is_gone, score = self._try(fewer)
                chosen = fewer if is_gone and score > level - _NOTICEABLE_DB else chosen
        return chosen

    def _causes(self, chosen: Choices) -> tuple[Cause, ...]:
        """For each kind of change, the closest of its row's choices: two epsilons may both pass."""
        order = {found.node: at for at, found in reversed(list(enumerate(self._alternatives)))}
        groups: dict[tuple[str, str], list[Node]] = {}
        for node in sorted(chosen, key=order.__getitem__):
            groups.setdefault((chosen[node].row, chosen[node].choice), []).append(node)
        causes = []
        for (row, own), nodes in groups.items():
            choices: dict[str, dict[Node, Alternative]] = {own: {}}
            for found in self._alternatives:
                if found.row == row and found.node in nodes:
                    choices.setdefault(found.choice, {})[found.node] = found
            scores: dict[str, float] = {}
            for name, choice in choices.items():
                if len(choice) == len(nodes) and (name == own or not self._budget.is_spent):
                    is_gone, score = self._try({**chosen, **choice})
                    scores |= {name: score} if is_gone or name == own else {}
            best, *rivals = (
                n for n in scores if scores[n] > max(scores.values()) - _CLEAR_STEP_DB / 2
            )
            chosen = {**chosen, **choices[best]}
            causes.append(
                Cause(
                    tuple(chosen[node] for node in nodes),
                    tuple(Cause(tuple(choices[n].values())) for n in rivals),
                )
            )
        return tuple(causes)


def _score(agreement: Agreement | None) -> float:
    """The mean SNR of the results."""
    if agreement is None:
        return 2 * _WORST_DB
    levels = (metrics.scaled_snr_db for metrics in agreement.metrics.values())
    return statistics.fmean(min(max(level, _WORST_DB), _BEST_DB) for level in levels)
