"""Finds the tensors that stand for the results of a scikit-learn pipeline's steps."""

from collections.abc import Mapping, Sequence

from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.rerunning import converted
from onnxscope.graph import is_float
from onnxscope.graph.analysis import upstream
from onnxscope.inputs import Value
from onnxscope.runtime import Run
from onnxscope.verification import FLOAT32, Array, compare_outputs

_MOST_CANDIDATES = 12


def step_tensors(
    run: Run, steps: Sequence[Array], outputs: Mapping[str, Value]
) -> dict[str, Value]:
    """The results of the steps, by tensor id, for a model whose outputs differ.

    A converter's names say nothing of the steps. From the last step back, a tensor stands for one
    if it has its value, or if what follows is right once it is given that value.
    """
    found: dict[str, Value] = {}
    if run.failure or not run.is_live:
        return found
    below = Experiment(run, {id: value for id, value in outputs.items() if id in run.outputs})
    if not below.expected or below.agreement():
        return found
    for value in reversed(steps):
        above = set(upstream(run.graph, below.expected)) - set(below.expected)
        ids = [id for node in run.graph.nodes for id in node.outputs if id in above and id in run]
        ids = [i for i in ids if run.type(i).shape == value.shape and is_float(run.type(i).dtype)]
        same = [id for id in ids if compare_outputs({id: run[id]}, {id: value}, precision=FLOAT32)]
        if same and not below.agreement() and _mends(below, same[0], value):
            break  # Rounding crossed a threshold, which shows only if both nodes are judged as one.
        mending = (id for id in ids[-_MOST_CANDIDATES:] if _mends(below, id, value))
        if id := next(iter(same or mending), None):
            found[id] = value
            below = Experiment(run, {id: value}, precision=FLOAT32)
    return found


def _mends(below: Experiment, id: str, value: Array) -> bool:
    return bool(below.agreement(values={id: converted(value, below.run.type(id).dtype)}))
