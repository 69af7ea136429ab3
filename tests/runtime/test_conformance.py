import onnxscope
from tests.support.conformance import node_cases, passes
from tests.support.models import plain_run


def test_onnxs_node_tests_pass_wherever_they_pass_in_plain_onnxruntime():
    cases = node_cases()
    plain = {case.name for case in cases if passes(case, plain_run)}
    ours = {case.name for case in cases if passes(case, onnxscope.run)}
    print(f"{len(ours)} of {len(cases)} pass; {len(plain)} do in plain onnxruntime")

    assert len(plain) > 1000
    assert plain - ours == set()
    for dtype in ("BFLOAT16", "FLOAT8E4M3FN", "INT4"):
        exotic = {case.name for case in cases if f"_{dtype}" in case.name}
        # A newer onnx may stamp every such case with an opset that onnxruntime lacks.
        assert exotic & ours or not any("test_cast_" in name for name in plain)
