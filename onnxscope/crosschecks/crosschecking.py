"""`crosscheck`: from a model and another runtime to a Crosscheck."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

from onnxscope.comparison import Comparison, compare
from onnxscope.comparison.alternatives import Budget
from onnxscope.crosschecks.explanations import finding_for
from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import CutShort, Judge
from onnxscope.crosschecks.parts import Cutter
from onnxscope.crosschecks.programs import Program, adapter_for, command_for
from onnxscope.crosschecks.repairs import repairs_for
from onnxscope.crosschecks.reproductions import REPAIRED, require_ours, write_reproductions
from onnxscope.crosschecks.result import Crosscheck
from onnxscope.crosschecks.search import Outcome, search_model
from onnxscope.display import ProgressBar, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Fix
from onnxscope.graph.io import user_path
from onnxscope.incomplete import collect_incomplete, guarded
from onnxscope.inputs import InputsLike, read_inputs
from onnxscope.runtime import (
    LEVEL_NAMES,
    ModelLike,
    Options,
    Run,
    RunOptions,
    provider_pairs,
    resolve,
    with_run_options,
)
from onnxscope.runtime.capture import capture
from onnxscope.shapes import sample_inputs_for

# A runtime on the CPU loads a model of a gigabyte in less. TensorRT builds an engine for minutes.
_SECONDS, _SECONDS_FOR_A_PROVIDER = 60.0, 900.0
_CALLS_FOR_REPAIRS = 40
PathLike = str | os.PathLike[str]


@with_run_options
def crosscheck(
    model: ModelLike,
    inputs: InputsLike | None = None,
    *,
    runtime: str | None = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    output: PathLike | None = None,
    timeout: float | None = None,
    **options: Unpack[RunOptions],
) -> Crosscheck:
    """Run a model in another runtime, and find the fewest nodes that show each of its faults there.

    Args:
        model: A model that onnxruntime runs on the CPU, which is the reference.
        inputs: Its inputs. The default is those of a result or snapshot, or else generated ones.
        runtime: "openvino", "tract", "onnxruntime" or "onnxruntime-web".
        python: An environment, or its interpreter, that has the runtime and numpy.
        command: Any other program, as `"PROGRAM {model} {inputs} {outputs}"` or as a list of words.
        output: A folder for a reproduction of each fault, and for the repaired model.
        timeout: The seconds after which one call of the runtime counts as a hang. The default is
            60, or 900 for a provider.
        **options: The run options below. `providers` and `optimization` are for the runtime
            under test, which is then onnxruntime.

    Returns:
        A finding for each refusal, crash, hang or wrong result. A runtime that cannot start
        raises OnnxscopeError.

    >>> from onnxscope import example
    >>> model, inputs = example("cnn.onnx"), example("cnn.inputs.npz")
    >>> onnxscope.crosscheck(model, inputs, runtime="onnxruntime").ok
    True
    >>> onnxscope.crosscheck(model, inputs, runtime="openvino", output="reports")  # doctest: +SKIP
    >>> onnxscope.crosscheck(model, inputs, providers="tensorrt")  # doctest: +SKIP
    """
    if timeout is None:
        timeout = _SECONDS_FOR_A_PROVIDER if options.get("providers") else _SECONDS
    if not (isinstance(timeout, int | float) and 0 < timeout < float("inf")):
        raise OnnxscopeError(f"timeout is a positive number of seconds, not {timeout!r}.")
    given = resolve(model)
    graph, fed = given.runnable(), given.inputs(inputs)
    program = program_for(runtime, python, command, options)
    feeds = sample_inputs_for(graph) if fed is None else read_inputs(fed, graph)
    if output is not None:
        require_ours(user_path(output), graph)
    on_the_cpu: RunOptions = {**given.options(options), "providers": None, "optimization": None}
    run = capture(graph, feeds, Options.of(**on_the_cpu))
    result = crosscheck_run(run, program, timeout, output)
    if fed is None and feeds:
        return replace(result, generated=True, notes=("The inputs were generated.", *result.notes))
    return result


def crosscheck_provider(run: Run, options: RunOptions) -> Crosscheck | None:
    """The providers of `options` against a run on the CPU. None if that run cannot be passed on."""
    cutter = Cutter(run, run.graph)
    if run.failure or not all(cutter.travels(tensor.id) for tensor in run.graph.inputs):
        return None
    return crosscheck_run(run, program_for(None, None, None, options), _SECONDS_FOR_A_PROVIDER)


def program_for(
    runtime: str | None,
    python: PathLike | None,
    command: str | Sequence[PathLike] | None,
    options: RunOptions,
) -> Program:
    settings: dict[str, Any] = {}
    if providers := options.get("providers"):
        if python is None:  # Then a slip is caught here, and a loaded plugin's file is known.
            providers = Options.of(providers=providers).providers
        settings["providers"] = [
            (n, {k: str(v) for k, v in s.items()}) for n, s in provider_pairs(providers)
        ]
    if (level := options.get("optimization")) is not None:
        settings["level"] = LEVEL_NAMES[Options.of(optimization=level).optimization]
    if command is not None and (runtime or python):
        raise OnnxscopeError("Give either a command, or a runtime and its Python; not both.")
    if settings and (command is not None or runtime not in (None, "onnxruntime")):
        raise OnnxscopeError("Providers and a level of optimization are for onnxruntime only.")
    if command is not None:
        return command_for(command)
    if not (runtime or python or settings):
        raise OnnxscopeError("Name the runtime to try, or a provider, or a command that runs one.")
    if libraries := Options.of(custom_ops=options.get("custom_ops")).custom_ops:
        settings["custom_ops"] = libraries
    runtime = runtime or "onnxruntime"
    return adapter_for(runtime, python, settings if runtime == "onnxruntime" else {})


def crosscheck_run(
    run: Run, program: Program, timeout: float, output: PathLike | None = None
) -> Crosscheck:
    """`crosscheck`, where onnxruntime's run on the CPU has been made."""
    if failure := run.failure:
        where = f" at {failure.node.label!r}" if failure.node else ""
        raise OnnxscopeError(
            f"onnxruntime itself fails{where}, so there is nothing to hold {program.label} against: "
            f"{failure.message.rstrip('.')}. `onnxscope debug` says why."
        )
    cutter = Cutter(run, run.graph)
    if odd := [t.name for t in run.graph.inputs if not cutter.travels(t.id)]:
        raise OnnxscopeError(
            f"The input {odd[0]!r} is {cutter.type(odd[0])}, which an .npz cannot carry to {program.label}."
        )
    fixes: dict[Fault, Fix] = {}
    repaired = None
    bar = ProgressBar(f"Calling {program.label}", None, enabled=run.options.progress)
    with bar, collect_incomplete() as incomplete:
        judge = Judge(program, run, timeout, bar)
        outcome = search_model(judge, cutter)
        faults, judge.most_calls = outcome.faults, judge.calls + _CALLS_FOR_REPAIRS
        order = {node: at for at, node in enumerate(run.graph.walk())}
        faults.sort(key=lambda fault: order[fault.nodes[-1]] if fault.nodes else -1)
        with guarded("the repairs"), suppress(CutShort):
            fixes, repaired = repairs_for(faults, judge, cutter) if faults else ({}, None)
        budget = Budget()
        findings = [finding_for(fault, judge, fixes.get(fault), budget) for fault in faults]
        folder = user_path(output) if output is not None and faults else None
        found = list(zip(faults, findings, strict=True))
        written = write_reproductions(folder, found, repaired, judge) if folder else ()
    return Crosscheck(
        run=run,
        runtime=program,
        runs=judge.calls,
        findings=(*findings, *incomplete),
        notes=tuple(_notes(outcome, judge, cutter)),
        comparison=_comparison(outcome, judge),
        precision=judge.lowered,
        repaired=repaired,
        reproductions=written,
        repaired_path=folder / REPAIRED if folder and repaired else None,
    )


def _comparison(outcome: Outcome, judge: Judge) -> Comparison | None:
    """The runtime's tensors beside onnxruntime's, for the heatmaps."""
    if not (outcome.has_own_errors or any(fault.verdict.ran for fault in outcome.faults)):
        return None
    faulty = {node.id for fault in outcome.faults for place in fault.places for node in place}
    blames = (replace(b, significant=b.node_id in faulty) for b in outcome.blames)
    return replace(
        compare(judge.run, outcome.values, blame=False),
        reference=str(judge.program),
        match=not outcome.faults,
        blame=tuple(sorted(blames, key=lambda blame: not blame.significant)),
        findings=(),
    )


def _notes(outcome: Outcome, judge: Judge, cutter: Cutter) -> Iterator[str]:
    name, whole = judge.program.label, outcome.whole
    if outcome.cut_short:
        yield f"There may be more faults. The search ended early: {outcome.cut_short}."
    if judge.lowered:
        yield (
            f"{name} computes in a lower precision, about that of {judge.lowered}. That is no fault, "
            f"so results were held to the tolerance of {judge.lowered}."
        )
    if whole.noisy:
        id, worst = min(whole.noisy.items(), key=lambda item: item[1].snr_db)
        extent = f"by {worst.relative:.2%}" if worst.relative else "in its shape"
        alone = outcome.has_own_errors and not outcome.faults
        yield (
            f"{id} differs {extent}, and that is rounding: noise of that precision moves it as "
            f"far in onnxruntime{', and no node is wrong on its own inputs' * alone}."
        )
    if outcome.is_static:
        yield "From some point on the search used fixed dims, so it may miss faults of dynamic ones."
    if outcome.untried:
        labels = join_words((node.label for node in outcome.untried), most=3)
        yield f"{labels} could not be tried: {name} does not take such tensors as inputs or outputs."
    unjudged = [tensor.id for tensor in cutter.graph.outputs if tensor.id not in whole.values]
    if not (judge.has_values or judge.program.adapter):
        yield f"{name} wrote no outputs, so it was judged on its exit status alone."
    elif whole.ran and unjudged:
        yield f"{join_words(unjudged)} could not be compared: {name} wrote no such array."
