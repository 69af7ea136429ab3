"""A reference that is called for its outputs: a function, an estimator or a PyTorch module."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope.comparison.references.expected import own_value, with_class_labels
from onnxscope.comparison.references.pytorch_calls import arguments_for, is_module, module_outputs
from onnxscope.display import count, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph
from onnxscope.inputs import Value
from onnxscope.verification import Array, Outputs, as_table

# For each output of skl2onnx's in turn, the methods that may give it.
_ESTIMATOR_METHODS = (("predict", "transform"), ("predict_proba", "decision_function", "transform"))


def is_function(reference: object) -> bool:
    return not isinstance(reference, type) and (callable(reference) or _is_estimator(reference))


def function_name(reference: Any) -> str:
    if is_module(reference):
        return f"PyTorch's {type(reference).__name__}"
    if _is_estimator(reference):
        return f"the estimator {type(reference).__name__}"
    return f"the function {getattr(reference, '__name__', type(reference).__name__)}"


def call_reference(
    reference: Any, graph: Graph, feeds: Outputs, outputs: Outputs, arguments: Any = None
) -> dict[str, Value]:
    """What the reference gives for these feeds, named for the model's outputs where it can be.

    Args:
        reference: Anything that `is_function` accepts.
        graph: The model.
        feeds: The model's inputs.
        outputs: The model's outputs for them, whose shapes settle which result is which.
        arguments: What to call it with in place of the feeds: a tuple, a mapping or one value.

    Returns:
        The values by name. One that is no output of the model keeps its own key.
    """
    feeds = {
        tensor.name: feeds[tensor.name]
        for tensor in (*graph.inputs, *graph.defaults)
        if tensor.name in feeds
    }
    if is_module(reference):
        result = module_outputs(
            reference, arguments_for(reference, feeds) if arguments is None else arguments
        )
        return _by_output(graph, result, outputs, drop_others=True)
    # A copy, since the reference may write to its arguments.
    feeds = copy.deepcopy(feeds)
    try:
        if _is_estimator(reference):
            data = _estimator_data(reference, feeds) if arguments is None else arguments
            result = _estimator_results(reference, graph, data, outputs)
        else:
            args, kwargs = _call_arguments(reference, feeds, arguments)
            result = reference(*args, **kwargs)
    except OnnxscopeError:
        raise
    except Exception as error:
        raise OnnxscopeError(
            f"Calling {function_name(reference)} failed: {type(error).__name__}: {error}. "
            f"It was given the model's inputs, {join_words(feeds)}."
        ) from error
    if result is None:
        raise OnnxscopeError(
            f"There is nothing to compare: {function_name(reference)} returned None."
        )
    if not isinstance(result, Mapping):
        are_several = isinstance(result, tuple) or (
            isinstance(result, list) and _is_one_each(graph, result, outputs)
        )
        result = {
            f"result[{at}]": item for at, item in enumerate(result if are_several else [result])
        }
    return _by_output(graph, result, outputs, drop_others=False)


def pipeline_steps(reference: Any, feeds: Outputs, arguments: Any = None) -> list[Array]:
    """The numeric result of each step but the last, if the reference is a pipeline."""
    if not (_is_estimator(reference) and hasattr(reference, "named_steps")):
        return []
    data = copy.deepcopy(_estimator_data(reference, feeds) if arguments is None else arguments)
    results = []
    for _, step in reference.steps[:-1]:
        if hasattr(step, "transform"):  # Not "passthrough", or a sampler that acts only in fit.
            data = step.transform(data)
            results.append(_dense(data).copy())
    return [result for result in results if result.dtype.kind in "fiu"]


def _dense(value: Any) -> Array:
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def _is_estimator(reference: object) -> bool:
    return hasattr(reference, "get_params") and any(
        hasattr(reference, name) for name in ("fit", "predict")
    )


def _is_one_each(graph: Graph, result: list[Any], outputs: Outputs) -> bool:
    """Whether a list is one value for each output, as a session returns, and not one output's rows."""
    first: Any = next(iter(outputs.values()), None)
    if not result or len(result) > len(graph.outputs):
        return False
    if isinstance(first, list):
        return isinstance(result[0], list) or np.ndim(result[0]) > np.ndim(first[0] if first else 0)
    return len(result) > 1 or np.shape(result) != np.shape(first)


def _call_arguments(
    function: Any, feeds: Outputs, arguments: Any
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """By name if it has these names; else in order; else all in one dict, if it takes only one."""
    if arguments is not None:
        if isinstance(arguments, Mapping):
            return (), arguments
        return arguments if isinstance(arguments, tuple) else (arguments,), {}
    ways: list[tuple[Sequence[Any], Mapping[str, Any]]] = [
        ((), feeds),
        (list(feeds.values()), {}),
        ([feeds], {}),
    ]
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return ways[1]
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    if inspect.Parameter.VAR_POSITIONAL in kinds and signature.parameters.keys().isdisjoint(feeds):
        return ways[1]
    for args, kwargs in ways:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return args, kwargs
    raise OnnxscopeError(
        f"The reference takes {signature}, and the model has {count(len(feeds), 'input')}: "
        f"{join_words(feeds)}. Let it take them by name, in order, or as one dict."
    )


def _estimator_data(estimator: Any, feeds: Outputs) -> Any:
    """One matrix, or a frame if it was fitted on one. Several inputs are its columns."""
    arrays = [np.asarray(value) for value in feeds.values()]
    names = getattr(estimator, "feature_names_in_", None)
    if names is None:
        return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)
    import pandas  # type: ignore[import-untyped]  # Whoever fitted on a frame has it.

    if len(arrays) == 1 and arrays[0].shape[1:] == (len(names),):
        return pandas.DataFrame(arrays[0], columns=names)
    columns = dict(zip(feeds, (array.reshape(-1) for array in arrays), strict=True))
    if len(columns) == len(names) and not columns.keys() >= set(names):  # skl2onnx renames some.
        columns = dict(zip(names, columns.values(), strict=True))
    # A column that the pipeline drops is no input of the model.
    return pandas.DataFrame(columns).reindex(columns=names)


def _estimator_results(
    estimator: Any, graph: Graph, data: Any, outputs: Outputs
) -> dict[str, Array]:
    results = {}
    for tensor, methods in zip(graph.outputs, _ESTIMATOR_METHODS, strict=False):
        ours = as_table(outputs.get(tensor.id))
        for method in (getattr(estimator, name) for name in methods if hasattr(estimator, name)):
            value = _dense(method(data))
            if isinstance(ours, np.ndarray):
                if method.__name__ == "decision_function" and ours.shape == (value.size, 2):
                    value = np.column_stack([-value, value])  # One score for each of two classes.
                if np.squeeze(value).shape == np.squeeze(ours).shape:
                    results[tensor.id] = value.reshape(ours.shape)
                    break
            results.setdefault(tensor.id, value)
    return results


def _by_output(
    graph: Graph, result: Mapping[Any, Any], outputs: Outputs, *, drop_others: bool
) -> dict[str, Value]:
    """By key, then in order; and in order by shape, where the reference gives more or fewer."""
    values = {
        str(key): own_value(value, str(key)) for key, value in result.items() if value is not None
    }
    named = {
        key: values.pop(key) for key in list(values) if graph.has_tensor(graph.address(key).id)
    }
    ids = [tensor.id for tensor in graph.outputs if tensor.id not in named]
    is_one_each = len(ids) == len(values)
    for id in ids:
        shape = np.shape(as_table(outputs.get(id)))
        fitting = [
            key
            for key, value in values.items()
            if is_one_each or np.shape(as_table(value)) == shape
        ]
        if fitting:
            named[id] = values.pop(fitting[0])
    if not named and values and ids:
        named[ids[0]] = values.pop(next(iter(values)))
    named = {id: with_class_labels(graph, id, value) for id, value in named.items()}
    return named if drop_others else named | values
