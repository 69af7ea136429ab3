import ast
import re
from pathlib import Path

import numpy as np
import pytest

import onnxscope
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit
from onnxscope.graph.io import to_proto
from onnxscope.transforms import apply_edits, is_same_op_at, without_leftovers
from onnxscope.transforms.edits import ACTIONS
from onnxscope.transforms.names import with_reads_renamed
from tests.support.models import parse, plain_run

ROOT = Path(__file__).parents[2]
SUBTRACTION = "(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"


def test_the_manual_lists_each_action_and_what_it_acts_on():
    section = (ROOT / "docs/reports.md").read_text().split("## Edits")[1].split("\n## ")[0]

    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|", section, re.MULTILINE)

    assert sorted(rows) == sorted((name, action.acts_on) for name, action in ACTIONS.items())


def test_every_edit_that_the_package_emits_is_in_the_table():
    emitted = {
        call.args[0].value
        for path in (ROOT / "onnxscope").rglob("*.py")
        if "Edit(" in (text := path.read_text())
        for call in ast.walk(ast.parse(text))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "Edit"
        if call.args and isinstance(call.args[0], ast.Constant)
    }

    assert "exchange_input_names" in emitted
    assert emitted <= ACTIONS.keys()


def test_exchanged_input_names_and_swapped_feeds_cancel_out():
    graph = onnxscope.load(parse(SUBTRACTION))
    feeds = {"a": np.float32([1]), "b": np.float32([5])}
    edits = [
        Edit(action, "a", {"other": "b"}) for action in ("exchange_input_names", "swap_inputs")
    ]

    edited, swapped = apply_edits(graph, feeds, edits)

    assert plain_run(to_proto(edited), feeds)["y"] == 4
    assert plain_run(to_proto(edited), swapped)["y"] == -4
    assert plain_run(to_proto(graph), feeds)["y"] == -4


def test_an_unknown_action_is_refused_by_name():
    with pytest.raises(OnnxscopeError, match=r"'set_opest'.*set_opset"):
        apply_edits(onnxscope.load(parse(SUBTRACTION)), {}, [Edit("set_opest", "")])


def test_only_what_an_edit_left_unread_is_removed():
    text = """(float[1] x) => (float[1] y) {
        a = Neg(x) b = Mul(a, w) dead = Abs(a) y = Relu(b) }"""
    graph = onnxscope.load(parse(text, w=np.float32([2])))

    pruned = without_leftovers(with_reads_renamed(graph, {"b": "x"}), graph)

    assert [node.op_type for node in pruned.nodes] == ["Neg", "Abs", "Relu"]
    assert pruned.initializers == ()


@pytest.mark.parametrize(
    ("op", "written", "stamped", "is_same"),
    [
        ("Relu", 14, 17, True),
        ("Relu", 17, 14, True),
        ("Relu", 11, 14, True),  # It only gained dtypes.
        ("Relu", 14, 11, False),
        ("Softmax", 11, 13, False),  # Its axis means something else.
        ("ReduceMean", 17, 18, False),  # Its axes became an input.
        ("Gelu", 20, 17, False),
    ],
)
def test_an_op_is_the_same_at_another_opset_only_if_its_meaning_is(op, written, stamped, is_same):
    model = parse(f"(float[2, 2] x) => (float[?, ?] y) {{ y = {op}(x) }}")
    model.opset_import[0].version = written

    assert is_same_op_at(onnxscope.load(model).nodes[0], stamped) == is_same
