from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import case_files, export_inputs, export_path, parse

pytestmark = pytest.mark.browser

GATHER = "/embeddings/token_type_embeddings/Gather"

# With every box open: overlapping nodes, edges through nodes, and bends in plain chains.
LAYOUT_FAULTS = """{
    const faults = [];
    app.graph.scene.hideShapeArithmetic(argument);
    for (const item of app.model.items) app.graph.scene.setOpen(item, true);
    app.graph.showShapeArithmetic(!argument);
    for (const { units, wires, width } of app.graph.scene.layouts.values()) {
        const near = (unit, x, half) => Math.abs(unit.x - x) < unit.width / 2 + half;
        for (const unit of units) {
            const hit = units.some((o) => o !== unit && o.y === unit.y && near(o, unit.x, unit.width / 2));
            if (hit || !(unit.x > unit.width / 2 && unit.x < width)) faults.push(unit.item.id);
        }
        for (const { from, to, xs, tensors } of wires) {
            const crosses = (x, at) => units.some((o) => o.rank === from.rank + at + 1 && near(o, x, 0));
            if (to.y <= from.y || xs.slice(1, -1).some(crosses)) faults.push(tensors[0].id);
        }
    }
    return faults;
}"""


@pytest.fixture(scope="module")
def report():
    name = "bert_swapped_inputs"
    return onnxscope.diagnose(export_path(name), export_inputs(name))


@pytest.mark.parametrize("width", [1400, 800])
def test_it_opens_on_the_answer(open_page, report, width):
    screen = open_page(report, width=width)

    expect(screen(".finding-message").first).to_have_text(report.findings[0].message)
    expect(screen.item(GATHER)).to_have_attribute("data-tone", "error")
    expect(screen.item("attention_mask")).to_contain_class("is-lit")
    expect(screen.item("/embeddings/Add")).to_contain_class("did-not-run")
    expect(screen.item("/embeddings/word_embeddings/Gather")).not_to_contain_class("did-not-run")
    assert screen.is_in_view(GATHER) and screen.is_in_view("attention_mask")
    assert screen.page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("name", ["swin", "llama_dynamo", "scripted_loop", "decoder_with_past"])
def test_the_overview_says_something_and_nothing_ever_overlaps(open_live, name):
    screen = open_live(export_path(name))

    assert 2 < screen(".item:not(.terminal, .opened)").count() < 40
    assert screen.app(LAYOUT_FAULTS, True) == []
    assert screen.app(LAYOUT_FAULTS, False) == []


def test_exploring_by_mouse_search_and_keys(open_live):
    screen = open_live(onnxscope.run(export_path("llama_dynamo"), export_inputs("llama_dynamo")))
    panel = screen(".details-panel")

    screen.item("model/layers.1/").dblclick()
    expect(screen.item("model/layers.1/mlp/")).to_be_visible()
    screen.item("model/layers.1/").locator(".heading .toggle").click()
    expect(screen.item("model/layers.1/mlp/")).to_have_count(0)

    screen.search("^soft.*x$")
    expect(screen(".crumb")).to_have_text(
        ["llama_dynamo.onnx", "model", "layers.0", "self_attn", "Softmax"]
    )
    expect(panel.locator("[data-section=Source]")).to_contain_text("modeling_llama.py")
    expect(panel.locator("[data-section=Attributes]")).to_contain_text("axis-1")
    expect(panel.locator("[data-section=Outputs]")).to_contain_text("max1")
    assert screen.is_in_view(screen.widget.selection)

    screen.page.keyboard.press("ArrowDown")
    expect(panel.locator("h2")).to_have_text("MatMul")
    screen.page.keyboard.press("u")
    screen.page.keyboard.press("f")  # Only what is near the view is drawn.
    expect(screen.item("input_ids")).to_contain_class("is-lit")
    expect(screen.item("logits")).not_to_contain_class("is-lit")

    shown = screen(".item.op").count()
    screen.button("Shape ops").click()
    assert screen(".item.op").count() > shown


def test_a_node_with_no_scope_in_its_name_is_found_by_its_module(open_page):
    screen = open_page(export_path("llama_dynamo"))

    for query in ("layers.1 softmax", "layers.1/self_attn/Softmax"):
        screen.app("app.select(null)")
        screen.search(query)
        expect(screen(".crumb")).to_have_text(
            ["llama_dynamo.onnx", "model", "layers.1", "self_attn", "Softmax"]
        )


def test_the_plain_wheel_scrolls_the_notebook_and_ctrl_zooms(open_live):
    screen = open_live(export_path("lstm"))
    before = screen.app("app.graph.viewport.scale")
    screen(".graph").hover()

    screen.page.mouse.wheel(0, 60)
    screen.page.wait_for_function("scrollY > 0")
    assert screen.app("app.graph.viewport.scale") == before

    screen.page.keyboard.down("Control")
    screen.page.mouse.wheel(0, -100)
    screen.wait_for("app.graph.viewport.scale > argument", before)


def test_markup_in_names_stays_text(open_page):
    name = "</script><img src=x onerror=alert(1)>&amp;\x07"
    model = parse("(float[20] x) => (float[20] y) { y = Neg(x) }")
    model.graph.name = model.graph.node[0].name = name
    model.graph.node[0].output[0] = model.graph.output[0].name = f"{name}y"
    screen = open_page(onnxscope.run(model, {"x": np.ones(20, np.float32)}))

    screen.search("Neg")
    expect(screen(".full-name")).to_have_text(name)
    screen.show_values(f"{name}y", "table")
    expect(screen(".value-head .name")).to_have_text(f"{name}y")
    assert screen.page.locator("img").count() == 0

    screen.button("Export").click()
    with screen.page.expect_download() as download:
        screen.button("Graph as SVG").click()
    drawing = ElementTree.fromstring(Path(download.value.path()).read_bytes())
    assert "Neg" in [text.text for text in drawing.iter("{http://www.w3.org/2000/svg}text")]


def test_a_failure_in_a_loop_opens_its_body_at_that_iteration(open_page):
    report = onnxscope.diagnose(*case_files("bad_id_in_a_loop"))
    [frame] = report.findings[0].frames

    screen = open_page(report)

    assert screen.is_in_view(report.findings[0].node_id)
    expect(screen(".details-head")).to_contain_text(f"iteration {frame.iteration}")
    expect(screen("[data-section=Inputs]")).to_contain_text(f"@{frame.iteration}")


def test_each_finding_lights_its_own_path(open_live):
    graph = onnxscope.load(export_path("bert_swapped_inputs"))
    hidden = next(node for node in graph.nodes if node.op_type == "Shape" and node.scope[1:])
    findings = [
        onnxscope.Finding(
            kind="suspicious_value",
            severity="warning",
            message=f"odd {node.op_type}",
            path=(node.inputs[-1],),
            **node.place(),
        )
        for node in (graph.node(GATHER), hidden)
    ]
    screen = open_live(graph, findings)

    screen(".finding-head", has_text="odd Gather").click()
    expect(screen.item("attention_mask")).to_contain_class("is-lit")

    screen(".finding-head", has_text="odd Shape").click()
    expect(screen.item(hidden.id)).to_contain_class("is-lit")
    expect(screen.item("attention_mask")).not_to_contain_class("is-lit")
    assert screen.is_in_view(hidden.id)


def test_a_broken_graph_is_drawn_with_its_faults(open_live):
    screen = open_live(parse("(float[1] x) => (float[1] b) { a = Add(x, b) b = Add(a, lost) }"))

    expect(screen(".item.op")).to_have_count(2)
    expect(screen(".operand-missing")).to_contain_text("missing")
    expect(screen("[data-section=findings]")).to_contain_text("cycle")


def test_search_lists_every_hit_in_running_order_and_the_tree_follows(open_live):
    graph = onnxscope.load(export_path("swin"))
    screen = open_live(graph, height=500)
    wanted = [node.id for node in graph.nodes if node.op_type == "Unsqueeze"]
    hits = screen(".hits .entry .name")

    screen(".search input").fill("Softmax")
    expect(hits).to_have_text([node.id for node in graph.nodes if node.op_type == "Softmax"])
    screen(".search input").fill("^Unsqueeze$")
    expect(screen(".hit-count")).to_have_text(f"{len(wanted)} hits")
    screen(".hits").hover()
    while (listed := hits.count()) < len(wanted):
        screen.page.mouse.wheel(0, 100_000)
        expect(hits).not_to_have_count(listed)
    assert len(wanted) > 80 and sorted(hits.all_inner_texts()) == sorted(wanted)

    screen.search("layers.1/blocks.1 Softmax")
    current = screen('.tree-row[aria-selected="true"]')
    expect(current.locator(".tree-name")).to_have_attribute(
        "title", screen.app("app.selectedItem.parent.id")
    )
    screen.app("app.element.style.setProperty('--height', '300px')")
    screen.search("layers.1/blocks.1 Erf")
    screen.wait_for("""{
        const place = (selector) => app.element.querySelector(selector).getBoundingClientRect();
        return place('.tree-row[aria-selected="true"]').bottom <= place('.sidebar').bottom;
    }""")

    screen.page.keyboard.press("u")
    expect(screen(".ring")).to_have_count(1)
    stroke = "element => getComputedStyle(element).stroke"
    assert screen(".ring").evaluate(stroke) != screen(".wire.is-lit .line").first.evaluate(stroke)


def test_a_large_graph_is_drawn_as_it_is_panned_and_exported_whole(open_page):
    names = [f"/layers.{layer}/{op}" for layer in range(120) for op in "ab"]
    nodes = " ".join(f'["{name}"] t{at + 1} = Neg(t{at})' for at, name in enumerate(names))
    screen = open_page(onnxscope.load(parse(f"(float[2] t0) => (float[2] t240) {{ {nodes} }}")))
    screen.search("/layers.0/a")
    expect(screen.item("t240")).to_have_count(0)

    screen(".graph").hover()
    screen.page.mouse.wheel(
        0, screen.app("app.graph.drawing.height * app.graph.viewport.scale") - 300
    )
    expect(screen.item("t240")).to_be_in_viewport()
    expect(screen.item("layers.119/")).to_be_in_viewport()

    screen.button("Export").click()
    with screen.page.expect_download() as download:
        screen.button("Graph as SVG").click()
    assert ">layers.60<" in download.value.path().read_text()


def test_a_trace_brings_its_source_and_its_answer_into_view(open_live):
    nodes = " ".join(f"t{at + 1} = Neg(t{at})" for at in range(40))
    model = parse(f"(float[n] t0) => (float[n] t40) {{ {nodes} }}")
    screen = open_live(onnxscope.run(model, {"t0": np.arange(3, dtype=np.float32)}), width=760)
    screen.search("t40")
    screen.page.keyboard.press("v")
    assert not screen.is_in_view("t0")

    screen(".value-table td").nth(2).click()

    expect(screen(".trace-source")).to_be_in_viewport()
    assert screen.is_in_view("t0")
