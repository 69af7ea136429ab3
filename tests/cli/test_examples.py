import pytest

import onnxscope
from onnxscope.cli import main


def test_an_unknown_example_is_answered_with_those_there_are():
    with pytest.raises(onnxscope.OnnxscopeError, match=r"bert_swapped_inputs\.onnx"):
        onnxscope.example("../errors.py")


def test_copying_the_examples_twice_works_but_replaces_no_other_file(tmp_path):
    assert [main(["demo", "--files", str(tmp_path)]) for _ in range(2)] == [0, 0]
    (tmp_path / "cnn.onnx").write_bytes(b"mine")

    assert main(["demo", "--files", str(tmp_path)]) == 2
    assert (tmp_path / "cnn.onnx").read_bytes() == b"mine"
