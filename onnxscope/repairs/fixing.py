"""`fix`: chooses the kind of repair."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack, overload

from onnxscope.errors import OnnxscopeError
from onnxscope.inputs import InputsLike, SamplesLike, read_inputs, read_samples
from onnxscope.repairs.export_faults import RepairedExport, mend
from onnxscope.repairs.float16.conversion import Float16Conversion, convert
from onnxscope.repairs.mixed_precision.goals import Figures, goal_of
from onnxscope.repairs.mixed_precision.result import MixedPrecision
from onnxscope.repairs.mixed_precision.search import mix
from onnxscope.repairs.op_meanings import match_reference
from onnxscope.repairs.result import Repair
from onnxscope.runtime import ModelLike, Options, RunOptions, resolve, with_run_options
from onnxscope.runtime.ort import start_worker
from onnxscope.shapes import sample_inputs_for

_GENERATED = (
    "No inputs were given, so they were generated. Real ones reach other ranges: give some."
)


@overload
def fix(
    model: ModelLike,
    inputs: InputsLike | None = None,
    *,
    reference: Any = None,
    **options: Unpack[RunOptions],
) -> RepairedExport: ...
@overload
def fix(
    model: ModelLike,
    inputs: InputsLike | SamplesLike | None = None,
    *,
    reference: ModelLike,
    snr: float | None = None,
    agreement: float | None = None,
    kl: float | None = None,
    outputs: str | Sequence[str] | None = None,
    **options: Unpack[RunOptions],
) -> MixedPrecision: ...
@overload
def fix(
    model: ModelLike,
    inputs: InputsLike | None = None,
    *,
    fp16: Literal[True],
    **options: Unpack[RunOptions],
) -> Float16Conversion: ...
@with_run_options
def fix(
    model: ModelLike,
    inputs: Any = None,
    *,
    reference: Any = None,
    snr: float | None = None,
    agreement: float | None = None,
    kl: float | None = None,
    outputs: str | Sequence[str] | None = None,
    fp16: bool = False,
    **options: Unpack[RunOptions],
) -> Repair:
    """Make a new model without the fault, run it, and say what changed.

    By default it repairs faults of the export, such as swapped input names, wrong declarations,
    Dropout in training mode, and sizes that are baked into Reshapes.

    Args:
        model: A path, or anything else that `load` takes. It is never changed.
        inputs: As for `run`; with a goal, they may be many samples. The default is those of a
            result or snapshot, or else generated ones.
        reference: With a goal (`snr`, `agreement` or `kl`), the float model that a quantized or
            float16 one was made from: nodes are restored until the outputs reach the goal. Without
            one, any reference that `compare` takes: nodes that mean something else are changed.
        snr: The goal as an SNR of every output, in decibels.
        agreement: The goal as a share of top-1 answers that agree, such as 0.99.
        kl: The goal as a mean KL divergence of the logits.
        outputs: The outputs that the goal is about. By default, all.
        fp16: List what would overflow float16, and convert the rest.
        **options: The run options below.

    Returns:
        The new model if it could be verified, and what is left. `save` writes it.

    >>> from onnxscope import example
    >>> model, inputs = example("frozen_batch.onnx"), example("frozen_batch.inputs.npz")
    >>> onnxscope.fix(model, inputs).save("fixed.onnx")
    >>> onnxscope.fix("int8.onnx", inputs, reference="fp32.onnx", snr=23).nodes  # doctest: +SKIP
    """
    goal = goal_of(snr, agreement, kl)
    _check(reference, goal, outputs, fp16)
    held = resolve(model)
    if not held.generated:  # Generated ones are made again, at several sizes.
        inputs = held.inputs(inputs)
    graph, options = held.runnable(), held.options(options)
    chosen = Options.of(**options)
    if chosen.isolate:
        start_worker()
    feeds = None if inputs is None or goal else read_inputs(inputs, graph)
    result: Repair
    if goal:
        original = held.reference(reference).runnable()
        samples = [sample_inputs_for(original)] if inputs is None else read_samples(inputs, graph)
        names = [outputs] if isinstance(outputs, str) else outputs
        result = mix(graph, original, samples, goal, names, options)
    elif reference is not None:
        given = sample_inputs_for(graph) if feeds is None else feeds
        result = match_reference(graph, reference, given, options)
    elif fp16:
        result = convert(graph, sample_inputs_for(graph) if feeds is None else feeds, chosen)
    else:
        return mend(graph, feeds, chosen)
    return replace(result, notes=(_GENERATED, *result.notes)) if inputs is None else result


def _check(reference: object, goal: Figures | None, outputs: object, fp16: bool) -> None:
    if fp16 and (reference is not None or goal):
        raise OnnxscopeError(
            "fp16 is for a float32 model, and a reference for one that is already converted. "
            "Give one or the other."
        )
    if goal and reference is None:
        raise OnnxscopeError(
            "A reference and a goal go together: the float model, and the SNR, agreement or KL "
            "divergence to reach."
        )
    if outputs is not None and not goal:
        raise OnnxscopeError("Outputs are named for a goal. Give an SNR, an agreement or a KL too.")
