import json

import numpy as np
import pytest

import onnxscope
from onnxscope.display import Fields, Heading, Span, Table, to_text
from onnxscope.display.html import to_html
from onnxscope.display.terminal import show
from onnxscope.runtime.ort.messages import clean
from tests.support.models import parse


def results(name):
    model = parse("(float[1] x) => (float y) { t = Neg(x) y = Gather(t, i) }", i=np.array(5))
    model.graph.node[1].name = model.graph.name = model.graph.node[0].output[0] = model.graph.node[
        1
    ].input[0] = name
    report = onnxscope.diagnose(model, {"x": [1.0]})
    run = report.run
    return [
        report,
        report.findings[0],
        run,
        run.failure,
        run.graph,
        run.graph.nodes[1],
        onnxscope.trace(run, name, 0),
    ]


def test_markup_in_a_name_stays_text_in_a_notebook():
    for result in results("<img src=x onerror=alert(1)>"):
        assert "<img" not in result._repr_html_()
        assert "&lt;img" in result._repr_html_()


def test_a_notebook_shows_backticks_as_code_except_in_a_name():
    assert "`" not in to_html([Heading("Run `onnxscope fix`.")])
    assert "a`b`" in to_html([Heading(Span("a`b`", "name"))])


def test_every_result_has_a_short_repr_and_strict_json():
    for result in results("name"):
        assert len(repr(result)) < 200
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))


def test_columns_line_up():
    blocks = [
        Heading("title"),
        Fields([("a", "1"), ("long", "2")]),
        Table(["n", "x"], [["100", "y"]], numeric=[0]),
    ]

    assert to_text(blocks).splitlines() == [
        "title",
        "  a     1",
        "  long  2",
        "    n  x",
        "  100  y",
    ]


def test_a_terminal_gets_color_but_no_markup(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    show([Heading([Span("error", "error"), " [bold]name"])])

    assert capsys.readouterr().out == "\x1b[1;31merror\x1b[0m [bold]name\n"


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (
            "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running Reshape node. "
            "Name:'r' Status Message: /src/core/reshape_helper.h:47 onnxruntime::ReshapeHelper::"
            "ReshapeHelper(const onnxruntime::TensorShape&, bool) input_shape_size == size was false. "
            "The input tensor cannot be reshaped to the requested shape.",
            "The input tensor cannot be reshaped to the requested shape.",
        ),
        (
            "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running MatMul node. "
            "Name:'m' Status Message: matmul_helper.h:61 Compute MatMul dimension mismatch",
            "MatMul dimension mismatch",
        ),
    ],
)
def test_onnxruntimes_messages_lose_their_noise(raw, expected):
    assert clean(raw) == expected
