"""Runs the model and its reference, whatever kind that is, and pairs their values."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onnxscope.comparison.matching.alignment import align, by_matches, pair_ends
from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment, Match
from onnxscope.comparison.references.expected import (
    align_expected,
    keep_expected,
    with_class_labels,
)
from onnxscope.comparison.references.functions import (
    call_reference,
    function_name,
    is_function,
    pipeline_steps,
)
from onnxscope.comparison.references.optimization import as_optimized
from onnxscope.comparison.references.pipelines import step_tensors
from onnxscope.comparison.references.pytorch import ModuleReference
from onnxscope.comparison.references.pytorch_calls import is_module
from onnxscope.comparison.references.rows import align_rows
from onnxscope.comparison.rerunning import converted
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, is_float
from onnxscope.inputs import InputsLike, Value, holds_tensors, read_inputs, read_outputs
from onnxscope.runtime import Options, Run, evaluate, recognize, run_untouched, snapshot_at
from onnxscope.runtime.capture import capture
from onnxscope.verification import Outputs

Kind = Literal["model", "tensors", "evaluator", "rows", "pytorch", "function"]
_SETTINGS = {"optimization": "optimization", "provider": "providers"}


@dataclass(frozen=True, slots=True)
class Sides:
    """The two things to compare. `fused` are the model's tensors that its optimizers removed.

    `call` gives the reference's outputs for other feeds, if it can, by the model's names for them.
    """

    kind: Kind
    name: str
    ours: Structure
    alignment: Alignment
    module: ModuleReference | None = None
    fused: frozenset[str] = frozenset()
    call: Callable[[Outputs], Outputs] | None = None


def prepare(
    model: Graph | Run,
    reference: Any,
    inputs: InputsLike | None,
    reference_inputs: Any,
    by_user: Mapping[str, str],
    options: Options,
) -> Sides:
    graph = model.graph if isinstance(model, Run) else model
    kind, name, reference, their_options = _recognize(reference, graph, options)
    their_graph = reference.graph if isinstance(reference, Run) else reference
    their_graph = their_graph if isinstance(their_graph, Graph) else None
    feeds = _feeds(model, reference, inputs)
    if not isinstance(model, Run):
        model = capture(graph, feeds_for(graph, their_graph, feeds), options)
    run, fused = as_optimized(model) if kind != "rows" else (model, frozenset())
    ours, module = Structure(run), None
    call: Callable[[Outputs], Outputs] | None = None
    if kind in ("pytorch", "function") and reference_inputs is None:
        call = partial(_function_outputs, reference, run)
    if kind == "pytorch":
        module = ModuleReference(ours, reference, reference_inputs, options.budget())
        alignment = module.align(by_user)
    elif kind in ("tensors", "function"):
        if kind == "function":
            results = call_reference(reference, graph, run.inputs, run.outputs, reference_inputs)
            fed = {t.name: run.inputs[t.name] for t in graph.inputs if t.name in run.inputs}
            steps = pipeline_steps(reference, fed, reference_inputs)
            reference = results | (step_tensors(run, steps, results) if steps else {})
        labeled = ((id, with_class_labels(graph, id, value)) for id, value in reference.items())
        expected = keep_expected(labeled, options.budget())
        alignment = align_expected(ours, expected, by_user)
    elif kind == "rows":
        alignment = align_rows(ours)
    else:
        if kind == "evaluator":
            reference = evaluate(run)
        elif isinstance(reference, Graph):
            if reference_inputs is not None:
                feeds = read_inputs(reference_inputs, reference)
            reference = capture(reference, feeds_for(reference, graph, feeds), their_options)
        alignment = _align_runs(ours, reference, by_user)
        if kind == "model" and reference_inputs is None and reference.is_live:
            call = partial(_model_outputs, reference, graph, alignment.matches)
    pairs = {at: pair for at, pair in alignment.pairs.items() if at.id not in fused}
    return Sides(kind, name, ours, replace(alignment, pairs=pairs), module, fused, call)


def _function_outputs(reference: Any, run: Run, feeds: Outputs) -> Outputs:
    results = call_reference(reference, run.graph, feeds, run.outputs)
    return {id: with_class_labels(run.graph, id, value) for id, value in results.items()}


def _model_outputs(
    reference: Run, graph: Graph, matches: Mapping[str, Match], feeds: Outputs
) -> Outputs:
    fitted = feeds_for(reference.graph, graph, feeds)
    theirs = run_untouched(reference.graph, fitted, reference.options)
    return {id: theirs[match.name] for id, match in matches.items() if match.name in theirs}


def _align_runs(ours: Structure, reference: Run, by_user: Mapping[str, str]) -> Alignment:
    reference, fused = as_optimized(reference)
    if reference.graph is ours.graph and not by_user:
        matches = {
            id: Match(id, "name") for id in ours.first if ours.graph.tensor(id).kind != "constant"
        }
        alignment = by_matches(ours, Structure(reference), matches)
    else:
        alignment = align(ours, reference, by_user)
    pairs = {
        at: p for at, p in alignment.pairs.items() if alignment.matches[at.id].name not in fused
    }
    return replace(alignment, pairs=pairs)


def _recognize(reference: Any, graph: Graph, options: Options) -> tuple[Kind, str, Any, Options]:
    """Its kind, its name, the thing itself, and the options to run it with."""
    if is_module(reference):
        return "pytorch", function_name(reference), reference, options
    if is_function(reference):
        return "function", function_name(reference), reference, options
    if isinstance(reference, str) and not Path(reference).is_file():
        setting, _, value = reference.partition("=")
        if reference == "evaluator":
            return "evaluator", "onnx's reference evaluator", None, options
        if reference == "rows":
            return "rows", "each row alone", None, options
        if setting in _SETTINGS and value:
            chosen = Options.of(**{_SETTINGS[setting]: value})  # type: ignore[arg-type]
            change = {_SETTINGS[setting]: getattr(chosen, _SETTINGS[setting])}
            return "model", f"itself with {reference}", graph, replace(options, **change)
        if not Path(reference).suffix and not Path(reference).exists():
            raise OnnxscopeError(
                f"The reference {reference!r} is no file, and none of evaluator, rows, "
                "optimization=LEVEL and provider=NAME."
            )
    reference = snapshot_at(reference) or reference
    if isinstance(reference, str | os.PathLike) and holds_tensors(reference):
        return "tensors", Path(reference).name, read_outputs(Path(reference), graph), options
    if other := recognize(reference):
        graph.weights.files_read |= other.graph.weights.files_read
        if other.run is not None:
            return "model", _name_of(other.run, graph, options), other.run, options
        return "model", _told_apart(other.graph, graph), other.runnable(), options
    if isinstance(reference, np.ndarray) or hasattr(reference, "detach"):
        reference = [reference]
    if isinstance(reference, Sequence) and len(reference) <= len(graph.outputs):
        reference = {t.id: value for t, value in zip(graph.outputs, reference, strict=False)}
    if isinstance(reference, Mapping):
        return "tensors", "the expected tensors", reference, options
    raise OnnxscopeError(
        "A reference is a model, a Run, a mapping or file of expected tensors, one array for each "
        f"output, a function, a scikit-learn estimator or a torch.nn.Module; "
        f"not this {type(reference).__name__}."
    )


def _told_apart(reference: Graph, model: Graph) -> str:
    """Its name; or if the model has the same, as much of its path as differs from the model's."""
    if reference.name != model.name or not (reference.path and model.path):
        return reference.name
    theirs, ours = (graph.path.absolute().parts for graph in (reference, model) if graph.path)
    depths = (n for n in range(1, len(theirs) + 1) if theirs[-n:] != ours[-n:])
    return Path(*theirs[-next(depths, 1) :]).as_posix()


def _name_of(reference: Run, graph: Graph, options: Options) -> str:
    name, theirs = reference.graph.name, reference.options
    if theirs.optimization != options.optimization:
        return f"{name} with optimization={theirs.optimization}"
    if theirs.provider_names != options.provider_names:
        return f"{name} on {theirs.provider_names[0]}"
    return f"another run of {name}" if name == graph.name else name


def _feeds(model: Graph | Run, reference: Any, inputs: InputsLike | None) -> Mapping[str, Value]:
    if isinstance(model, Run):
        if inputs is not None:
            raise OnnxscopeError("A Run has its inputs already. Pass its `.graph` to use others.")
        return model.inputs if isinstance(reference, Graph) else {}
    if inputs is not None:
        return read_inputs(inputs, model)
    if isinstance(reference, Run):
        return reference.inputs
    names = [tensor.name for tensor in model.inputs]
    if not names or (isinstance(reference, Mapping) and all(name in reference for name in names)):
        return read_inputs({name: reference[name] for name in names}, model)
    raise OnnxscopeError(f"Give the inputs to compare on. The model takes {', '.join(names)}.")


def feeds_for(
    graph: Graph, other: Graph | None, feeds: Mapping[str, Value], *, cast_floats: bool = False
) -> dict[str, Value]:
    """Feeds that may have been meant for the other graph, in this one's names and dtypes.

    With `cast_floats`, a float that fits neither graph is converted too.
    """
    if other is None:
        return dict(feeds)
    own = {tensor.name for tensor in (*graph.inputs, *graph.defaults)}
    theirs = {tensor.name for tensor in (*other.inputs, *other.defaults)}
    fitted = {name: value for name, value in feeds.items() if name in own or name not in theirs}
    for id, matched in pair_ends(graph.inputs, other.inputs).items():
        value = feeds.get(id, feeds.get(matched.name))
        if not isinstance(value, np.ndarray):
            fitted |= {} if value is None else {id: value}
            continue
        wanted = getattr(graph.declarations.get(id), "dtype", None)
        meant_for = getattr(other.declarations.get(matched.name), "dtype", None)
        if wanted != meant_for == value.dtype.name or (
            is_float(wanted) and (cast_floats or wanted != "float32")
        ):
            cast = converted(value, wanted)
            is_safe = is_float(value.dtype.name) if is_float(wanted) else (cast == value).all()
            value = cast if is_safe else value
        fitted[id] = value
    return fitted
