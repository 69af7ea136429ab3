"""What is drawn can be read: the overview, labels, names and a narrow frame."""

# ruff: noqa: RUF001
import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import case_files, export_inputs, export_path, parse

pytestmark = pytest.mark.browser

OVERLAPPING_LABELS = """{
    const labels = app.graph.drawing.labels
        .map(({ element }) => [element.firstChild.data, element.getBoundingClientRect()])
        .filter(([text]) => text);
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && Math.abs(a.top - b.top) < a.height * 0.8;
    return labels.filter(([, a]) => labels.some(([, b]) => a !== b && meet(a, b))).map(([t]) => t);
}"""


def chain_of(names):
    nodes = " ".join(f'["{name}"] t{at + 1} = Neg(t{at})' for at, name in enumerate(names))
    return parse(f"(float[2] t0) => (float[2] t{len(names)}) {{ {nodes} }}")


def test_a_model_of_two_large_halves_opens_on_their_parts(open_live):
    parts = [f"/{half}/{part}/" for half in ("encoder", "decoder") for part in "abcdefghijkl"]
    screen = open_live(chain_of([f"{part}Neg_{at}" for part in parts for at in range(3)]))

    expect(screen(".item.closed")).to_have_count(len(parts))
    assert screen.is_in_view("t0") and screen.is_in_view("encoder/c/")
    assert screen.app("app.graph.viewport.scale") >= 0.7


def test_an_edge_with_several_tensors_gives_the_shape_of_the_last(open_page):
    screen = open_page(
        parse(
            """(float[2, 3] x) => (float[2, 2] y) {
                ["/a/Neg"] p = Neg(x)
                ["/a/Transpose"] q = Transpose(p)
                ["/b/MatMul"] y = MatMul(p, q)
            }"""
        )
    )
    screen.app(
        "app.graph.scene.open.has(app.model.item('a/')) && app.graph.toggle(app.model.item('a/'))"
    )

    screen(".edge-label", has_text="3×2 (1 of 2)").click()

    assert screen.app("app.selection.id") == "q"


def test_edge_labels_do_not_meet_and_never_cut_a_number(open_live):
    screen = open_live(export_path("decoder_with_past"))
    expect(screen(".dim-row").first).to_be_visible()
    assert screen.app(OVERLAPPING_LABELS) == []

    screen.app("app.model.items.forEach((item) => app.graph.scene.setOpen(item, true))")
    screen.app("app.graph.showShapeArithmetic(true)")
    screen.app("[app.graph.drawing.fill(), app.emit('paint')]")

    assert screen.app(OVERLAPPING_LABELS) == []
    texts = screen.app("app.graph.drawing.labels.map(({ element }) => element.firstChild.data)")
    assert any("×sequence_length×" in text for text in texts)
    assert [text for text in texts if not text or "…" in text] == []

    screen.search("layers.1/self_attn/Softmax")
    legend = screen(".alias-legend")
    expect(legend).to_contain_text("past_sequence_length + sequence_length")
    alias = legend.locator("dt:has(+ dd:text('+ sequence_length'))").first.inner_text()
    expect(screen("text.edge-label", has_text=f"×sequence_length×{alias}").first).to_be_attached()
    screen.button("Export").click()
    with screen.page.expect_download() as download:
        screen.button("Graph as SVG").click()
    assert f"{alias} = past_sequence_length + sequence_length" in download.value.path().read_text()


def test_like_nodes_of_different_layers_are_told_apart(open_live):
    graph = onnxscope.load(chain_of([f"/net/layer.{at}/attn/out/Neg" for at in (3, 4)]))
    findings = [
        onnxscope.Finding(kind="suspicious_value", severity="warning", message="odd", **n.place())
        for n in graph.nodes
    ]

    places = open_live(graph, findings)(".finding-place")

    expect(places).to_have_text(["at layer.3/…/out/Neg", "at layer.4/…/out/Neg"])


def test_a_blamed_node_is_named_in_full_in_a_narrow_sidebar(open_live):
    name = "/encoder/layer.3/attention/output/dense/MatMul_quant"
    models = [
        parse(f'(float[2] x) => (float[2] y) {{ ["{name}"] y = {op}(x) }}') for op in ("Neg", "Abs")
    ]
    screen = open_live(onnxscope.compare(*models, {"x": np.ones(2, np.float32)}), width=760)

    place = screen(".comparison-entry .place").first

    expect(place).to_have_text(name.removeprefix("/encoder/"))
    assert place.evaluate("element => element.scrollWidth <= element.clientWidth")


def test_a_narrow_debugger_keeps_its_node_panel_and_the_end_of_its_trail(open_live):
    debugger = onnxscope.Debugger(export_path("llama_dynamo"), export_inputs("llama_dynamo"))
    screen = open_live(debugger, width=800)

    screen.search("softmax")
    expect(screen(".details-head")).to_contain_text("not run yet")
    screen.show_values("input_ids", "table")

    expect(screen(".value-table")).to_be_visible()
    details, sidebar = (screen(part).bounding_box() for part in (".details-panel", ".sidebar"))
    assert details["height"] > sidebar["height"]
    is_cut = "crumbs => crumbs.some((crumb) => crumb.scrollWidth > crumb.clientWidth)"
    assert not screen(".crumb").evaluate_all(is_cut)
    expect(screen(".crumb").last).to_be_in_viewport(ratio=0.99)


def test_a_finding_at_one_side_does_not_push_the_graph_out_of_the_other(open_live):
    screen = open_live(*case_files("three_bad_feeds"))

    assert screen.is_in_view("attention_mask") and screen.is_in_view("attention/value/")


def test_a_page_says_why_a_tensor_after_the_failure_has_no_value(open_page):
    model = parse("(float[2] x, int64[1] at) => (float[1] z) { y = Gather(x, at) z = Neg(y) }")
    screen = open_page(onnxscope.run(model, {"x": np.ones(2, np.float32), "at": np.array([5])}))

    screen.show_values("z", "table")

    expect(screen(".value-body")).to_have_text("The run gave this tensor no value.")
