"""Inferred shapes in the inspector."""

# ruff: noqa: RUF001
import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import export_inputs, export_path, parse

pytestmark = pytest.mark.browser

SELECTED = """(float[batch, 4] x) => (float[batch, 2] z) {
    [found] where = NonZero(x)
    [real] y = Cast<to = 1>(where)
    [flip] z = Transpose(y)
}"""


def label(screen, text):
    return screen("text.edge-label", has_text=text).first


def lit(screen):
    return screen.app("[...app.lit.tensors].map((tensor) => tensor.id)")


def test_clicking_an_unresolved_dim_lights_the_way_to_its_origin_offline_too(open_page):
    screen = open_page(onnxscope.load(parse(SELECTED)))

    expect(label(screen, "batch×4")).to_have_attribute("data-tone", "accent")
    expect(label(screen, "n_nonzero×2")).to_have_attribute("data-tone", "warning")
    label(screen, "n_nonzero×2").click()

    assert lit(screen) == ["where", "y", "z"]
    expect(screen("input.dim-size")).to_have_count(0)


def test_typing_a_size_updates_the_graph_and_a_bad_one_names_the_node(open_live):
    screen = open_live(export_path("bert_unbound_dim"))
    box = screen.root.get_by_label("Size of sequence")
    expect(label(screen, "batch_size×sequence")).to_be_visible()
    expect(screen(".dim-limit")).to_have_text("at most 64")

    box.fill("16")
    box.press("Enter")
    expect(label(screen, "batch_size×16")).to_be_visible()
    expect(box).to_be_focused()

    box.fill("600")
    box.press("Enter")
    expect(screen("button.dim-problem")).to_contain_text("embeddings/Expand_1")

    box.fill("many")
    box.press("Enter")
    expect(screen("p.dim-problem")).to_contain_text("must be a whole number")


def test_the_panel_tells_declared_inferred_and_observed_apart(open_live):
    inputs = export_inputs("bert_unbound_dim")
    batch, length = inputs["input_ids"].shape
    run = onnxscope.run(export_path("bert_unbound_dim"), inputs)
    screen = open_live(run, onnxscope.infer_shapes(run.graph))
    screen.app("app.select(app.model.tensor('logits'))")

    expect(screen(".shape-text")).to_have_text(
        ["float32 [batch_size, sequence] wrong", "float32 [batch_size, 2]"]
    )
    expect(screen(".operand-head .type-text[title=observed]")).to_have_text(f"float32 [{batch}, 2]")
    screen(".open-dim").click()
    assert lit(screen)[0] in inputs
    assert lit(screen)[-1] == "logits"

    expect(label(screen, f"{batch}×{length}")).to_be_attached()
    screen.root.get_by_label("Shapes on edges").select_option(label="Edges: inferred")
    expect(label(screen, "batch_size×sequence")).to_be_attached()


def test_a_dim_shows_its_origin_and_a_wrong_declaration_is_not_given_as_fact(open_live):
    screen = open_live(export_path("bert_unbound_dim"))
    expect(screen("[data-section=Outputs]")).to_contain_text(
        "inferred float32 [batch_size, 2]declared float32 [batch_size, sequence] wrong"
    )
    screen.search("classifier")

    screen.button("sequence").click()

    expect(screen(".dim-axis")).to_have_text(["axis 1 of input_ids", "axis 1 of attention_mask"])
    expect(screen(".dim-origin")).to_contain_text("Unbound")
    expect(screen(".dim-origin")).to_contain_text("--set sequence=N")
    assert lit(screen) == ["input_ids", "attention_mask"]
    assert screen.is_in_view("input_ids") and screen.is_in_view("attention_mask")

    starts = set()
    for node in ("word_embeddings/Gather", "layer.0/attention/self/Softmax"):
        screen.search(node)
        screen("[data-section=Outputs] .open-dim", has_text="sequence").last.click()
        starts.add(start := lit(screen)[0])
        expect(screen(".graph-status .chip")).to_have_text(f"sequence is axis 1 of {start}")
        assert screen.is_in_view(start)
    assert starts == {"input_ids", "attention_mask"}


def test_a_page_lists_the_size_that_each_dim_had_in_the_run(open_page):
    screen = open_page(onnxscope.run(parse(SELECTED), {"x": np.ones((3, 4), np.float32)}))

    expect(screen(".dim-row")).to_have_text(["batch3 in this run"])


def test_nothing_is_inferred_for_the_first_paint(monkeypatch):
    monkeypatch.setattr("onnxscope.shapes.analysis.Analysis.__init__", None)

    widget = onnxscope.inspect(export_path("gpt2"))

    assert "shapes feature" not in str(widget._state)
