"""`sweep`: from a model and many samples to groups of failures."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Unpack

from onnxscope.comparison.matching import pair_ends
from onnxscope.comparison.references import is_function
from onnxscope.display import ProgressBar, join_words
from onnxscope.errors import InputError, OnnxscopeError
from onnxscope.graph import Graph
from onnxscope.inputs import SUFFIXES, Item, SamplesLike, collect_input_notes, stream
from onnxscope.runtime import ModelLike, Options, RunOptions, resolve, with_run_options
from onnxscope.sweeps.judge import Judge
from onnxscope.sweeps.plan import Plan
from onnxscope.sweeps.result import Sweep
from onnxscope.sweeps.scheduling import Scheduler
from onnxscope.sweeps.tally import Tally
from onnxscope.verification import Tolerance


@with_run_options
def sweep(
    model: ModelLike,
    samples: SamplesLike,
    *,
    reference: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    executor: Executor | None = None,
    max_failures: int | None = None,
    **options: Unpack[RunOptions],
) -> Sweep:
    """Run many samples at plain speed, diagnose those that fail, and group them by cause.

    A sample fails if it cannot be read, if the model fails on it, if an output has NaN or Inf, or
    if the outputs depart from the reference's. Ctrl-C returns the results so far.

    Args:
        model: A path, or anything else that `load` takes.
        samples: An iterable of inputs, a folder, or a file of several.
        reference: A model, a `torch.nn.Module`, a scikit-learn estimator or any function of the
            inputs. With one, `accuracy` has each output's SNR, agreement and flipped samples.
        rtol: The relative tolerance against the reference. The default suits each output's dtype.
        atol: The absolute tolerance. The default suits each output's dtype and magnitude.
        executor: Any `concurrent.futures` executor, such as Dask's `client.get_executor()`.
        max_failures: Stop after this many samples have failed.
        **options: The run options below. `optimization` defaults to "all", as in a plain session.

    Returns:
        The counts, and a group with an example for each cause.

    >>> from onnxscope import example
    >>> model, samples = example("long_sequence.onnx"), example("long_sequence.samples.jsonl")
    >>> onnxscope.sweep(model, samples).groups[0].finding
    """
    _check_arguments(reference, Tolerance(rtol, atol), executor, max_failures)
    given = resolve(model)
    graph, chosen = given.runnable(), Options.of(**given.options(options))
    is_model = reference is not None and not is_function(reference)
    other = given.reference(reference).runnable() if is_model else None
    # Workers share the cores already.
    threads = chosen.threads or (1 if executor else 0)
    plan = Plan(
        graph,
        other or reference,
        Tolerance(rtol, atol),
        replace(chosen, progress=False, threads=threads),
        "all" if options.get("optimization") is None else chosen.optimization,
    )
    notes: list[str] = []
    with collect_input_notes() as done_to_all:
        items, total = stream(samples, graph, notes)
    tally = Tally(plan, ProgressBar("Sweeping", total, enabled=chosen.progress), max_failures)
    tally.notes |= dict.fromkeys(notes) | done_to_all
    if other and (left_out := _unpaired_outputs(graph, other)):
        tally.notes[f"Not compared, since the reference lacks them: {join_words(left_out)}."] = None
    try:
        with tally.bar, collect_input_notes(tally.notes):
            if executor is None:
                _run_here(items, tally)
            else:
                Scheduler(executor, tally).run(items)
    except KeyboardInterrupt:
        return tally.result(interrupted=True)
    if not tally.bar.done:
        forms = join_words(SUFFIXES, most=len(SUFFIXES), last="or")
        raise InputError(
            f"There are no samples. In a folder, they are {forms} files, or real data."
        )
    return tally.result(interrupted=False)


def _run_here(items: Iterator[Item], tally: Tally) -> None:
    judge = Judge(tally.plan)
    for at, (name, feeds) in enumerate(items):
        if isinstance(feeds, InputError):
            tally.unreadable(at, name, feeds)
        else:
            tally.count(at, name, feeds, judge.assess(feeds))
        if tally.is_full:
            return


def _check_arguments(
    reference: object, tolerance: Tolerance, executor: object, max_failures: object
) -> None:
    if reference is None and tolerance != Tolerance():
        raise OnnxscopeError("rtol and atol apply to a reference, and none is given.")
    if executor is not None and not isinstance(executor, Executor):
        hint = " Pass its `get_executor()`." if hasattr(executor, "get_executor") else ""
        raise OnnxscopeError(
            f"A {type(executor).__name__} is no concurrent.futures executor.{hint}"
        )
    if max_failures is not None and not (isinstance(max_failures, int) and max_failures > 0):
        raise OnnxscopeError(f"max_failures must be a positive number, not {max_failures!r}.")


def _unpaired_outputs(graph: Graph, reference: Graph) -> list[str]:
    matches = pair_ends(graph.outputs, reference.outputs)
    if not matches:
        raise OnnxscopeError(
            f"{reference.name!r} shares no output with {graph.name!r}, by name or by position."
        )
    return [tensor.name for tensor in graph.outputs if tensor.id not in matches]
