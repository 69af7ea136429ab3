"""Metadata, a node's source, and folded quantizers."""

import os

import numpy as np
import pytest
from onnx import helper
from playwright.sync_api import expect

import onnxscope
from onnxscope.inspector import Subject
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.state import state_of
from onnxscope.inspector.structure import structure_of
from tests.support.models import parse

SOURCE = """SECRET = 1


class Net:
    def forward(self, x):
        x = x + 1  # <b>before</b>
        return x.log()
"""
QDQ = """(float[1, 2] x) => (float[1, 2] y, float[1, 2] z) {
    [w_dq] w = DequantizeLinear(wq, s, zero)
    [x_q] xq = QuantizeLinear(x, s, zero)
    [x_dq] xd = DequantizeLinear(xq, s, zero)
    [product] p = MatMul(xd, w)
    [p_q] pq = QuantizeLinear(p, s, zero)
    [p_dq] pd = DequantizeLinear(pq, SCALE, zero)
    [relu] y = Relu(pd)
    [bypass] z = Neg(p)
}"""


def quantized(scale="same"):
    stored = {"s": np.float32(0.5), "same": np.float32(0.5), "other": np.float32(2)}
    weights = {"wq": np.arange(4, dtype=np.int8).reshape(2, 2), "zero": np.int8(0)}
    return parse(QDQ.replace("SCALE", scale), **stored, **weights)


def traced(path, line=7, function="forward", code="return x.log()"):
    """A model whose node records this frame: as dynamo does, or without code as TorchScript does."""
    model = parse("(float[1] x) => (float[1] y) { [log] y = Log(x) }")
    node = model.graph.node[0]
    if code:
        trace = 'File "/gone/run.py", line 3, in main\n    net(x)\n'
        trace += f'File "{path}", line {line}, in {function}\n    {code}'
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    else:
        node.doc_string = f"{path}({line}): {function}\n"
    return model


def excerpt(model):
    return Subject([model]).answer("sources", "excerpt", {"node": "log"})


@pytest.fixture
def source(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


@pytest.mark.parametrize("code", ["return x.log()", None])
def test_the_lines_around_a_node_stay_within_its_function(source, code):
    assert excerpt(traced(source, code=code)) == {
        "first": 5,
        "lines": tuple(SOURCE.splitlines()[4:]),
    }


def test_a_file_that_does_not_match_the_record_is_not_shown(source, tmp_path):
    (tmp_path / "notes.txt").write_text(SOURCE)
    (tmp_path / "link.py").symlink_to(tmp_path / "notes.txt")
    os.mkfifo(tmp_path / "pipe.py")

    for name in ("notes.txt", "link.py", "pipe.py", "absent.py", "nul\0.py"):
        assert excerpt(traced(tmp_path / name)) is None, name
    assert excerpt(traced(source, code="return x.exp()")) is None
    assert excerpt(traced(source, line=700)) is None
    assert excerpt(traced(source, line=1, code=None)) is None
    assert excerpt(traced(source, line=1, function="<module>", code="SECRET = 1")) is None


def test_nothing_from_a_source_file_reaches_what_is_saved(source):
    subject = Subject([traced(source)])
    assert subject.answer("sources", "excerpt", {"node": "log"})
    recording = Recording(subject, 10**6)
    for feature in subject.features.values():
        feature.record(recording)

    saved = repr([structure_of(subject.graph), state_of(subject), recording.replies])
    assert "x.log()" in saved and "before</b>" not in saved


def test_a_scripted_node_brings_its_own_lines():
    model = traced("", code=None)
    lines = ["    def forward(self, x):", "        x = x.log()", "        return x"]
    model.graph.node[0].doc_string = "\n".join(
        ['  File "/gone/net.py", line 11', *lines[:2], "            ~~~~~ <--- HERE", lines[2], ""]
    )

    structure = structure_of(onnxscope.load(model))

    assert structure["lines"][0]["excerpt"] == {"first": 10, "lines": tuple(lines)}
    assert not any("notes" in item for item in structure["items"])


@pytest.mark.browser
def test_the_panel_shows_descriptions_metadata_and_source_as_text(open_live, source):
    model = traced(source)
    model.doc_string = "Finds <i>cats</i>"
    names = str({n: f"class {n}" for n in range(80)})
    helper.set_model_props(model, {"stride": "32", "names": names, "huge": "x" * 50_000})
    model.graph.node[0].metadata_props.add(key="owner", value="vision")
    screen = open_live(model)

    expect(screen('[data-section="Description"]')).to_contain_text("Finds <i>cats</i>")
    expect(screen('[data-section="Metadata"]')).to_contain_text("stride32")
    screen("summary", has_text="names").click()
    expect(screen(".model-note[open] .code")).to_have_text(names)
    expect(screen('[data-section="Metadata"]')).to_contain_text("50,000 characters in all")

    screen.click("log")
    expect(screen(".excerpt")).to_contain_text("# <b>before</b>")
    expect(screen(".excerpt [aria-current]")).to_have_text("7return x.log()")
    expect(screen(".callers")).to_contain_text("run.py:3, in main")
    expect(screen('[data-section="Metadata"] .model-note')).to_have_text(["ownervision"])
    assert structure_of(onnxscope.load(model), hide_weights=True)["notes"] == []


@pytest.mark.parametrize(("scale", "pair"), [("s", "pair"), ("same", "pair"), ("other", None)])
def test_a_pair_folds_only_if_its_halves_agree(scale, pair):
    items = structure_of(onnxscope.load(quantized(scale)))["items"]

    assert {item["id"]: item.get("fold") for item in items if item["kind"] == "op"} == {
        "w_dq": "weight",
        "x_q": "pair",
        "x_dq": "pair",
        "p_q": pair,
        "p_dq": pair,
        **dict.fromkeys(["product", "relu", "bypass"]),
    }


@pytest.mark.browser
def test_a_quantized_model_reads_like_its_float_original(open_page):
    screen = open_page(quantized())
    wires = "app.graph.drawing.wires.map(({ from, to }) => `${from.id} ${to.id}`).sort()"

    assert screen.app(wires) == [
        "bypass z",
        "product bypass",
        "product relu",
        "relu y",
        "x product",
    ]
    expect(screen.item("product")).to_contain_text("int8 = [[0, 1], [2, 3]]")
    expect(screen(".edge-label", has_text="via int8")).to_have_count(1)  # `bypass` reads floats.
    expect(screen(".quantizer-mark")).to_have_count(2)

    screen('.quantizer-mark[data-id="p_q"]').click()
    expect(screen(".details-head h2")).to_have_text("QuantizeLinear")
    expect(screen(".quantizer-mark.is-selected")).to_have_count(1)
    screen.click("product")
    screen.page.keyboard.press("ArrowUp")
    assert screen.app("app.selection.id") == "x"

    screen.search("p_dq")
    expect(screen(".item.op")).to_have_count(5)
    screen.button("Q/DQ").click()
    expect(screen(".item.op")).to_have_count(8)
    expect(screen(".quantizer-mark")).to_have_count(0)
    screen.page.keyboard.press("q")
    expect(screen(".item.op")).to_have_count(3)
