"""Runs a model, and captures every value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Unpack

import numpy as np

from onnxscope.display import ProgressBar
from onnxscope.errors import InputError
from onnxscope.graph import Address, Graph, is_float
from onnxscope.inputs import InputsLike, Value, read_inputs, type_of
from onnxscope.runtime.arguments import ModelLike, resolve
from onnxscope.runtime.capture.walk import Walk
from onnxscope.runtime.capture.walk_state import Record
from onnxscope.runtime.failure import ExecutionError, Failure
from onnxscope.runtime.options import Options, RunOptions, with_run_options
from onnxscope.runtime.ort.executor import fits_in_one_session, run_untouched
from onnxscope.runtime.ort.isolation import release_worker_memory
from onnxscope.runtime.ort.worker_process import start_worker
from onnxscope.runtime.randomness import may_be_random
from onnxscope.runtime.result import Run
from onnxscope.runtime.store.replay import keep_value
from onnxscope.runtime.store.slots import Slot


@with_run_options
def run(model: ModelLike, inputs: InputsLike | None = None, **options: Unpack[RunOptions]) -> Run:
    """Run a model in onnxruntime, and capture every tensor.

    A node that fails raises nothing: it is `run.failure`, and all that could be computed is kept.
    The same goes for Ctrl-C.

    Args:
        model: A path, or anything else that `load` takes.
        inputs: A dict of arrays by input name, a file, or `Inputs`. A result or a snapshot brings
            its own as the default.
        **options: The run options below.

    Returns:
        A mapping from each tensor's id to its value.

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"), memory="256MB")
    >>> run["grid"].shape
    (1, 6, 6, 6)
    """
    if Options.of(**options).isolate:
        start_worker()
    return finish(start_record(model, inputs, options))


def start_record(model: ModelLike, inputs: InputsLike | None, options: RunOptions) -> Record:
    """The state before the first node, from the arguments of `run` or `Debugger`."""
    given = resolve(model)
    graph, inputs = given.runnable(), given.inputs(inputs)
    if inputs is None and graph.inputs:
        raise InputError("Give the model's inputs. Without any, `diagnose` generates some.")
    feeds = {} if inputs is None else read_inputs(inputs, graph)
    return Record.start(graph, feeds, Options.of(**given.options(options)))


def capture(
    graph: Graph,
    feeds: Mapping[str, Value],
    options: Options,
    overrides: Mapping[Address, Value] | None = None,
) -> Run:
    """`run` as one step of a larger job: the feeds are already read, and Ctrl-C propagates."""
    record = Record.start(graph, feeds, options)
    result = finish(record.fork(overrides) if overrides else record)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def finish(record: Record, earlier: Record | None = None) -> Run:
    walk, graph = Walk(record, earlier), record.graph
    events = walk.events()
    try:
        with ProgressBar("Running", len(graph.nodes), enabled=record.options.progress) as bar:
            for node, iterations, done in events:
                if done and node.graph is graph:
                    bar.done += 1
                    bar.note = ""
                elif done and iterations:
                    bar.note = f"iteration {iterations[0]:,}"
            settle_outputs(record, earlier)
    except KeyboardInterrupt:
        events.close()
        node, iterations, _ = walk.current or (None, (), False)  # type: ignore[assignment]
        message = "stopped by Ctrl-C; the values so far are kept"
        record.failures.append(
            Failure(stage="interrupted", message=message, node=node, iterations=iterations)
        )
    if record.options.isolate:
        release_worker_memory()
    return as_run(record)


def as_run(record: Record, paused_at: Address | None = None) -> Run:
    plain = record.plain_outputs
    return Run(
        record.graph,
        {**record.slots, **plain},
        given=record.given,
        failures=record.failures,
        options=record.options,
        shifted={address.id: record.slots[address] for address in plain},
        record=record,
        overridden=list(map(str, record.overrides)),
        paused_at=str(paused_at) if paused_at else None,
    )


def settle_outputs(record: Record, earlier: Record | None = None) -> None:
    """Give a finished record the outputs of a plain run; after an override, those it left alone."""
    if earlier and record.overrides:
        record.plain_outputs = {
            address: slot
            for address, slot in earlier.plain_outputs.items()
            if record.slots.get(address) is earlier.slots[address]
        }
    else:
        record.plain_outputs = _outputs_without_instrumentation(record)


def _outputs_without_instrumentation(record: Record) -> dict[Address, Slot]:
    """The outputs that differ in a plain run.

    onnxruntime computes a chain of float16 ops in float32, and a cut rounds in mid-chain.
    """
    graph = record.graph
    if record.failures or record.overrides or not record.has_float16:
        return {}
    if any(map(may_be_random, graph.walk())) or not fits_in_one_session(graph, record.options):
        return {}
    feeds = {name: slot.read() for name, slot in record.given.items()}
    try:
        outputs = run_untouched(graph, feeds, record.options)
    except ExecutionError:
        return {}  # `diagnose` reports that.
    plain: dict[Address, Slot] = {}
    for name, value in outputs.items():
        slot = record.slots.get(Address(name))
        if slot and isinstance(value, np.ndarray) and not _same_bits(value, slot.read()):
            plain[Address(name)] = keep_value(record.store, value.copy(), type_of(value))
    return plain


def _same_bits(one: Value, other: Value) -> bool:
    return np.array_equal(one, other, equal_nan=is_float(one.dtype))
