"""What a mixed model must reach, and how near one comes on the user's samples."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxscope.comparison.matching import pair_ends
from onnxscope.comparison.references import feeds_for
from onnxscope.display import count, join_words
from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.graph import Graph, is_float
from onnxscope.runtime import ExecutionError, Options, RunOptions
from onnxscope.transforms import Feeds
from onnxscope.verification import (
    CachedSession,
    Outputs,
    Task,
    has_slices,
    merged_figures,
    strict_snr_db,
    task_figures,
    task_of,
)


@dataclass(frozen=True, slots=True)
class Figures:
    """An SNR in decibels, a top-1 agreement and a mean KL divergence: measured, or as a goal."""

    snr_db: float | None = None
    agreement: float | None = None
    kl: float | None = None

    def __str__(self) -> str:
        return self.text(self)

    def text(self, goal: "Figures") -> str:
        """Those of its figures that the goal has."""
        parts = (
            goal.snr_db is not None and f"{self.snr_db:.1f} dB",
            goal.agreement is not None and f"{self.agreement:.1%} top-1 agreement",
            goal.kl is not None and f"KL {self.kl:.3g}",
        )
        return join_words(part for part in parts if part)

    def meets(self, goal: "Figures") -> bool:
        return (
            (goal.snr_db is None or (self.snr_db or 0.0) >= goal.snr_db)
            # A share of 9 in 10 may come out a hair under 0.9.
            and (goal.agreement is None or (self.agreement or 0.0) >= goal.agreement - 1e-12)
            and (goal.kl is None or (self.kl is not None and self.kl <= goal.kl))
        )


def goal_of(snr: object, agreement: object, kl: object) -> Figures | None:
    """The goal that `fix` was given, if any. Raises OnnxscopeError for one that makes no sense."""
    rules = (
        (snr, -math.inf, math.inf, "The SNR is a number of decibels, such as 30"),
        (agreement, 0, 1, "The agreement is a share above 0 and up to 1, such as 0.99"),
        (kl, 0, math.inf, "The KL divergence is a number above 0, such as 0.01"),
    )
    limits: list[float | None] = []
    for given, low, high, rule in rules:
        number = float(given) if isinstance(given, numbers.Real) else None
        if given is not None and not (
            number is not None and math.isfinite(number) and low < number <= high
        ):
            raise OnnxscopeError(f"{rule}, not {given!r}.")
        limits.append(number)
    return None if limits == [None] * 3 else Figures(*limits)


def worst_of(measured: Sequence[Figures]) -> Figures:
    def known(name: str) -> list[float]:
        return [value for figures in measured if (value := getattr(figures, name)) is not None]

    snr_db, agreement = (min(known(name), default=None) for name in ("snr_db", "agreement"))
    return Figures(snr_db, agreement, max(known("kl"), default=None))


class Meter:
    """Measures a model on every sample, in a session such as the user's.

    The SNR is that of the worst sample's worst output, or of a channel or column that stands apart.
    Agreement and KL are over all samples, for the worst output that has them. Optimizers fuse
    quantized ops, and so change their rounding. Unless the user chose a level, a result must hold
    with them and without.
    """

    def __init__(
        self,
        graph: Graph,
        reference: Graph,
        samples: Sequence[Feeds],
        goal: Figures,
        outputs: Sequence[str] | None,
        given: RunOptions,
    ) -> None:
        options = Options.of(**given)
        levels = [options.optimization] if given.get("optimization") else ["all", "none"]
        self._conditions = (
            f"at optimization {levels[0]}" if len(levels) == 1 else "with optimizations and without"
        )
        self.goal, self.progress = goal, options.progress
        self._settings = [replace(options, optimization=level) for level in levels]
        paired = _paired_outputs(graph, reference, outputs)
        self.outputs, self._is_chosen = list(paired), outputs is not None
        self.samples = [feeds_for(graph, reference, s, cast_floats=True) for s in samples]
        self._expected: list[Outputs] = []
        session = CachedSession(reference, options)
        for number, feeds in enumerate(samples):
            try:
                expected = session.run(feeds_for(reference, graph, feeds, cast_floats=True))
            except ExecutionError as error:
                which = f"sample {number}" if samples[1:] else "these inputs"
                raise OnnxscopeError(f"The reference does not run on {which}: {error}") from None
            self._expected.append({id: expected[other] for id, other in paired.items()})
        self._tasks = self._find_tasks(reference, paired)
        self.sample_snrs_db: list[float] = [0.0] * len(samples)  # Of the last model that ran.

    def verdict(self, figures: Figures) -> str:
        which = join_words(self.outputs) if self._is_chosen else "each output"
        verb = "are" if self._is_chosen and self.outputs[1:] else "is"
        samples = f"on {count(len(self.samples), 'sample')}, " if self.samples[1:] else ""
        better = "more" if self.goal.kl is None else "better"
        return (
            f"{which} {verb} at {figures.text(self.goal)} or {better}, {samples}{self._conditions}"
        )

    def measure(self, graph: Graph) -> Figures:
        measured = []
        for options in self._settings:
            measured.append(self._in_one_session(CachedSession(graph, options)))
            if not measured[-1].meets(self.goal):
                break
        return worst_of(measured)

    def _in_one_session(self, session: CachedSession) -> Figures:
        answers: dict[str, list] = {id: [] for id in self._tasks}  # type: ignore[type-arg]
        failed = Figures(-math.inf, *((0.0, math.inf) if self._tasks else ()))
        for number, (feeds, expected) in enumerate(zip(self.samples, self._expected, strict=True)):
            try:
                outputs = session.run(feeds)
            except ExecutionError:
                self.sample_snrs_db[number] = -math.inf
                return failed
            self.sample_snrs_db[number] = min(
                strict_snr_db(outputs[id], value, slices=has_slices(self._tasks.get(id)))
                for id, value in expected.items()
            )
            for id, task in self._tasks.items():
                if getattr(outputs[id], "shape", None) != expected[id].shape:
                    return failed
                if figures := task_figures(outputs[id], expected[id], task):
                    answers[id].append((number, figures))
        merged = filter(None, map(merged_figures, answers.values()))
        each = [Figures(None, figures.top1, figures.kl) for figures in merged]
        return worst_of([Figures(min(self.sample_snrs_db)), *each])

    def _find_tasks(self, reference: Graph, paired: dict[str, str]) -> dict[str, Task]:
        first, goal = self._expected[0], self.goal
        found = {id: task_of(reference, other, first[id]) for id, other in paired.items()}
        if goal.agreement is None and goal.kl is None:
            return {id: task for id, task in found.items() if task}
        for id in found if self._is_chosen else ():  # To name one is to say that it has classes.
            if getattr(first[id], "ndim", 0) and first[id].shape[-1] > 1:
                guess = Task("logits" if is_float(first[id].dtype.name) else "labels")
                found[id] = found[id] or guess
        tasks = {id: task for id, task in found.items() if task}
        if not any(goal.kl is None or task.kind != "labels" for task in tasks.values()):
            wanted = "logits or labels" if goal.kl is None else "logits or probabilities"
            raise OnnxscopeError(
                f"That goal needs an output of {wanted}, and {join_words(paired)} does not look "
                "like one. If it is one, name it with `outputs` or --outputs; else give an SNR."
            )
        return tasks


def _paired_outputs(graph: Graph, reference: Graph, names: Sequence[str] | None) -> dict[str, str]:
    inputs = pair_ends(graph.inputs, reference.inputs)
    paired = {id: found.name for id, found in pair_ends(graph.outputs, reference.outputs).items()}
    if len(inputs) != len(reference.inputs) or not paired:
        raise OnnxscopeError(
            f"{graph.name!r} and {reference.name!r} have other inputs or outputs. "
            "The reference must be the float model that this one was made from."
        )
    if names is None:
        return paired
    if not names:
        raise OnnxscopeError(f"Name at least one of the outputs: {join_words(paired)}.")
    for name in names:
        if name not in paired:
            hint = did_you_mean(name, paired) or f" They have {join_words(paired, most=6)}."
            raise OnnxscopeError(f"The two models share no output named {name!r}.{hint}")
    return {name: paired[name] for name in names}
