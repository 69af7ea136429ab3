"""Compares what an optimized session really computes, and names the optimizer at fault."""

from dataclasses import replace

from onnxscope.display import join_words
from onnxscope.errors import ModelError
from onnxscope.findings import Finding
from onnxscope.graph import Address
from onnxscope.inputs import Value, type_of
from onnxscope.runtime import ExecutionError, Run, Slot, may_be_random, run_untouched
from onnxscope.runtime.capture import capture
from onnxscope.runtime.ort import find_culprits, optimized_graph
from onnxscope.runtime.store import Store, keep_value
from onnxscope.verification import Evidence, Tolerance, compare_outputs, precision_of_run


def as_optimized(run: Run) -> tuple[Run, frozenset[str]]:
    """A run with the values of a whole optimized session, and the tensors that it fuses away.

    Exposing a tensor keeps onnxruntime from fusing across it, so a capture shows few of its
    optimizations. The optimized graph is therefore captured instead.
    """
    graph, options = run.graph, run.options
    if options.optimization == "none" or not run.is_live or run.failure or run.overridden:
        return run, frozenset()
    if any(map(may_be_random, graph.walk())):
        return run, frozenset()
    feeds, store = run.inputs, Store(options.budget())
    real: dict[Address, Slot] = {}
    failures = []
    try:
        inner = capture(
            optimized_graph(graph, options), feeds, replace(options, optimization="none")
        )
        real = {
            address: slot
            for address, slot in inner.slots.items()
            if address in run.slots and slot.type == run.slots[address].type
        }
    except (ExecutionError, ModelError):
        pass  # Not every provider's graph can be saved. The outputs still tell.
    try:
        outputs = run_untouched(graph, feeds, options)
        real |= {Address(id): keep_value(store, v, type_of(v)) for id, v in outputs.items()}
    except ExecutionError as error:
        failures.append(error.as_failure())
    kept = {address.id for address in real} | {tensor.id for tensor in graph.inputs}
    fused = frozenset(address.id for address in run.slots if address.id not in kept)
    slots = {**run.slots, **real}
    return Run(graph, slots, given=run.given, failures=failures, options=options), fused


def optimizer_finding(run: Run, tolerance: Tolerance, whose: str) -> Finding | None:
    """Which optimizers take a run's outputs away from those of a plain one, if any do."""
    if run.options.optimization == "none":
        return None
    precision = precision_of_run(run)

    def agree(outputs: dict[str, Value], plain: dict[str, Value]) -> bool:
        return bool(compare_outputs(outputs, plain, tolerance, precision))

    culprits = find_culprits(run.graph, run.inputs, run.options, agree)
    if culprits is None:
        return None
    names, outcome = list(culprits.optimizers), "the outputs match the unoptimized ones"
    lower = f"set the optimization level to {culprits.safe_level}"
    return Finding(
        kind="mismatch",
        severity="error",
        message=f"onnxruntime's optimization level {culprits.level} changes the {whose}'s outputs",
        cause=f"the optimizer{'s' * (len(names) > 1)} {join_words(names, most=8)}"
        if names
        else None,
        # The search has run both settings, and found that they agree.
        fix=Evidence(ran=True, check=True).fix(
            f"pass disabled_optimizers={names} to InferenceSession, or {lower}" if names else lower,
            proof=outcome,
        ),
        details=(("level", culprits.level),),
    )
