"""A finding shows the module and the line of the user's code that made its node."""

import numpy as np
import pytest

import onnxscope
from onnxscope.findings import Finding, Location
from tests.support.findings import only_finding
from tests.support.models import parse

X = {"x": np.float32([-1])}
OWN = 'File "/home/me/torch/net.py", line 11, in forward\n    return x.log()'
TORCH = 'File "/env/site-packages/torch/nn/modules/linear.py", line 9, in forward\n    return f(x)'
LIBRARY = 'File "/env/site-packages/timm/layers.py", line 70, in forward\n    y = x.log()'
TRACED = """/env/site-packages/torch/nn/functional.py(2551): embedding
/home/me/net.py(11): forward
/env/site-packages/torch/nn/modules/module.py(1750): _call_impl
/env/site-packages/torch/onnx/utils.py(502): export
/home/me/export.py(30): <module>
"""
SCRIPTED = """  File "/home/me/net.py", line 11
    def forward(self, x):
        return x.log()
               ~~~~~ <--- HERE
"""


def failing_log(trace=None, doc_string=""):
    model = parse("(float[1] x) => (float[1] y) { [node_log] y = Log(x) }")
    node = model.graph.node[0]
    node.doc_string = doc_string
    if trace:
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'log']")
    return model


def test_a_finding_shows_the_line_that_made_its_node():
    finding = only_finding(failing_log(f"{OWN}\n{TORCH}"), X)

    assert finding.location == Location("/home/me/torch/net.py", 11, "return x.log()")
    assert "net.py:11  return x.log()" in str(finding)
    assert finding.module == "head"
    assert "head" in str(finding)


def test_the_users_frame_comes_before_an_installed_librarys():
    finding = only_finding(failing_log(f"{OWN}\n{LIBRARY}\n{TORCH}"), X)

    assert (finding.location.line, finding.location.library.line) == (11, 70)
    assert Finding.from_dict(finding.to_dict()).location == finding.location


@pytest.mark.parametrize(("doc_string", "code"), [(TRACED, None), (SCRIPTED, "return x.log()")])
def test_a_torchscript_export_has_its_line_in_a_doc_string(doc_string, code):
    finding = only_finding(failing_log(doc_string=doc_string), X)

    assert finding.location == Location("/home/me/net.py", 11, code)


def test_the_script_that_exported_is_not_taken_for_the_model():
    only_torch = TRACED.replace("/home/me/net.py(11): forward\n", "")

    assert only_finding(failing_log(doc_string=only_torch), X).location is None


def test_a_comparison_shows_the_line_too():
    reference = parse("(float[1] x) => (float[1] y) { [node_log] y = Exp(x) }")

    comparison = onnxscope.compare(failing_log(OWN), reference, {"x": np.float32([2])})

    assert comparison.findings[0].location.line == 11
