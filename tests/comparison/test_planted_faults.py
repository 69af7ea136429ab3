"""A fault in a random node of a real export is blamed on that node, and on no other."""

import itertools

import numpy as np
import onnx
import pytest

import onnxscope
from tests.comparison.faults import FAULTS, planted, renamed
from tests.support.models import HEALTHY_EXPORTS, export_inputs, export_path


@pytest.fixture(scope="module", params=HEALTHY_EXPORTS)
def export(request):
    """A model, a way to run it, and runs of it as it is, renamed, and with its names shuffled."""
    model, feeds = onnx.load(export_path(request.param)), export_inputs(request.param)

    def run(model):
        return onnxscope.run(model, feeds, threads=1)

    disguises = [model, renamed(model), renamed(model, np.random.default_rng(0))]
    return model, run, [run(disguise) for disguise in disguises]


def test_the_unchanged_model_matches_under_any_names(export):
    model, run, references = export
    ours = run(model)
    for reference in references:
        diff = onnxscope.compare(ours, reference)
        assert diff.match
        assert diff.compared >= sum(not node.is_constant for node in ours.graph.nodes)
        assert not (diff.unmatched or diff.blame or diff.changes or diff.findings or diff.worst)


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_fault_is_blamed_on_its_node(export, kind):
    model, run, references = export
    # Some faults change nothing on these inputs, such as a noisy epsilon.
    faults = itertools.islice(planted(model, kind, np.random.default_rng(1)), 8)
    runs = ((run(faulty), node) for faulty, node in faults)
    showing = ((ours, n) for ours, n in runs if not onnxscope.compare(ours, references[0]).match)
    ours, node = next(showing, (None, None))
    if ours is None:
        pytest.skip(f"No node of this model takes a fault in its {kind}.")
    # Without names, two like operands that are swapped cannot be told from two changed nodes.
    for reference in references[: 1 if kind == "inputs" else None]:
        diff = onnxscope.compare(ours, reference)
        assert not diff.match
        assert [blame.node for blame in diff.blame] == [node.name]
        assert diff.findings[0].node == node.name
        assert node.name in {change.node for change in diff.changes}
        assert ours.failure or diff.to_dict()["first_divergence"]["node"] == node.name
