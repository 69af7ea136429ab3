import pytest

import onnxscope
from tests.support.models import export_inputs, export_path, parse


@pytest.mark.parametrize("isolate", [False, True])
def test_a_loops_time_is_in_its_nodes_and_no_file_is_left(tmp_path, monkeypatch, isolate):
    monkeypatch.chdir(tmp_path)
    profile = onnxscope.run(
        export_path("scripted_loop"), export_inputs("scripted_loop"), isolate=isolate
    ).profile()

    assert (profile.calls["/cell/Gemm"], profile.calls["/head/Gemm"]) == (7, 1)
    assert "/Loop" not in profile.seconds
    assert profile.by_module()["cell"] == profile.seconds["/cell/Gemm"] > 0
    assert list(tmp_path.iterdir()) == []


def test_an_op_that_onnxruntime_expands_has_its_time():
    model = parse("(float[N] x) => (float[N] y) { t = Neg(x) [swish] u = HardSwish(t) y = Neg(u) }")
    profile = onnxscope.run(model, {"x": [1.0] * 10_000}).profile()

    assert profile.seconds["swish"] > 0
    assert "swish" in str(profile)
