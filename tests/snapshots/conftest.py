import pytest

import onnxscope
from tests.support.models import export_inputs, export_path


@pytest.fixture(scope="session")
def demo():
    name = "bert_swapped_inputs"
    return onnxscope.diagnose(export_path(name), export_inputs(name))


@pytest.fixture
def reopened(tmp_path):
    """Save results as a snapshot, and load it."""

    def save_and_load(results, name="a.onnxscope", **options):
        return onnxscope.load_snapshot(onnxscope.save(results, tmp_path / name, **options))

    return save_and_load
