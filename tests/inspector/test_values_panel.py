import ml_dtypes
import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from onnxscope.inspector.page import write_page
from onnxscope.inspector.subject import Subject
from tests.support.models import export_inputs, export_path, parse

pytestmark = pytest.mark.browser

CELLS = "app.element.querySelector('.plot')?.data?.[0]"


@pytest.fixture(params=["offline", "live"])
def show(request, open_page, open_live):
    return open_page if request.param == "offline" else open_live


def negated(x):
    dims = ", ".join(map(str, x.shape))
    return onnxscope.run(
        parse(f"(float[{dims}] x) => (float[{dims}] y) {{ y = Neg(x) }}"), {"x": x}
    )


def test_one_nan_stays_visible_and_zooming_fetches_detail(show):
    x = np.random.default_rng(0).normal(size=(2, 300, 400)).astype(np.float32)
    x[1, 211, 37] = np.nan
    screen = show(negated(x))

    screen.show_values("y", "heatmap")
    screen.button("Go to the first NaN").click()
    expect(screen(".map-note")).to_have_text("double-click to zoom out")
    screen.hover_cell(211, 38)
    expect(screen(".hovertext")).to_contain_text("[1, 211, 38] = ")
    screen.hover_cell(211, 37)
    expect(screen(".hovertext")).to_have_text("[1, 211, 37] = NaN")
    screen.page.mouse.dblclick(*screen.cell_place(211, 37))
    expect(screen(".map-note")).to_contain_text("most extreme")
    expect(screen(".scatterlayer .point")).to_have_count(1)
    assert screen(".modebar-btn").count() == 0
    assert screen.page.evaluate("window.Plotly") is None

    box = screen(".nsewdrag").bounding_box()
    screen.page.mouse.move(box["x"] + 100, box["y"] + 30)
    screen.page.mouse.down()
    screen.page.mouse.move(box["x"] + 200, box["y"] + 60, steps=3)
    screen.page.mouse.up()
    expect(screen(".map-note")).to_have_text("double-click to zoom out")
    indices, values = screen.app(f"[{CELLS}.customdata, {CELLS}.z]")
    (_, top, left), (_, bottom, right) = indices[0][0], indices[-1][-1]
    np.testing.assert_array_equal(values, -x[1, top : bottom + 1, left : right + 1])

    window = screen.app("app.valuePanel.shown.zoom.window")
    screen.root.get_by_role("slider", name="axis 0").press("ArrowLeft")
    screen.wait_for(f"{CELLS}?.customdata[0][0][0] === 0")
    assert screen.app(f"{CELLS}.customdata[0][0]") == [0, window[0], window[2]] == [0, top, left]
    expect(screen(".trace-source")).to_have_count(0)  # The double-click was no click.

    screen.root.get_by_role("tab", name="Histogram").click()
    expect(screen(".barlayer .point")).to_have_count(64)
    assert sum(screen.app(f"{CELLS}.y")) == x.size - 1


def test_the_pickers_choose_any_slice(show):
    x = -np.arange(1, 121, dtype=np.float32).reshape(2, 3, 4, 5)
    screen = show(negated(x))

    screen.show_values("y", "table")
    screen.root.get_by_label("rows").select_option("axis 1 (3)")
    screen.root.get_by_label("Index of axis 2").fill("3")
    screen.root.get_by_label("Index of axis 2").press("Enter")

    expect(screen(".value-table td")).to_have_text([f"{-v:g}" for v in x[0, :, 3, :].ravel()])


def test_values_by_iteration(show):
    run = onnxscope.run(export_path("scripted_loop"), export_inputs("scripted_loop"))
    screen = show(run)

    screen.show_values("step.1", "table")
    expect(screen(".value-table td")).to_have_text([str(len(run.iterations("step.1")) - 1)])
    slider = screen.root.get_by_role("slider", name="iteration")
    slider.focus()
    for key, shown in (("Home", "0"), ("ArrowRight", "1"), ("ArrowRight", "2")):
        screen.page.keyboard.press(key)
        expect(screen(".value-table td")).to_have_text([shown])

    other = next(key for key in run if key.endswith("@2") and key != "step.1@2")
    screen.app("app.select(app.model.tensor(argument))", other)
    expect(screen(".value-head b")).to_have_text(other)


def test_a_fill_is_marked_and_left_off_the_scale_and_numbers_are_exact(show):
    x = np.random.default_rng(0).uniform(1, 2, (200, 200)).astype(np.float32)
    x[:, 151:] = np.finfo(np.float32).min
    stored = {"one": np.float32(3.25), "zeros": np.zeros(40, np.float32)}
    model = parse(
        "(float[200, 200] x) => (float[200, 200] y) { y = Identity(x) }",
        long=np.array([100001.5, 0.1], np.float32),
        **stored,
    )
    screen = show(onnxscope.run(model, {"x": x}))

    screen.show_values("y", "heatmap")
    expect(screen(".heatmaplayer image")).to_have_count(2)
    expect(screen(".map-note")).to_contain_text("mask fill")
    assert screen.app(f"[{CELLS}.zmin, {CELLS}.zmax]") == pytest.approx([1, 2], abs=0.01)
    screen.hover_cell(100, 180)
    expect(screen(".hovertext")).to_contain_text("-3.4028235e+38 (mask fill)")
    screen.root.get_by_role("tab", name="Histogram").click()
    expect(screen(".barlayer .point")).to_have_count(64)
    counts = screen.app(f"{CELLS}.y")
    assert sum(counts) == 200 * 151 and min(counts) > 0

    for name, text in (("one", "3.25"), ("zeros", "0")):
        screen.show_values(name, "histogram")
        expect(screen(".xtick")).to_have_text([text])
    screen.show_values("long", "table")
    expect(screen(".value-table td")).to_have_text(["100001.5", "0.1"])


def test_strings_maps_sequences_and_unusual_numbers(show):
    model = parse(
        """(string[2] words, float[1, 2] p) => (string[2] same) {
            same = Identity(words)
            parts = SplitToSequence<axis = 1>(p)
            classes = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(p)
        }""",
        domains=["ai.onnx.ml"],
        half=np.array([0.5, 384], ml_dtypes.bfloat16),
        huge=np.array([2**63 - 1]),
        empty=np.zeros((0, 3), np.float32),
    )
    feeds = {"words": np.array(["<b>", "é"]), "p": np.array([[0.25, 0.75]], np.float32)}
    screen = show(onnxscope.run(model, feeds))
    cells = screen(".value-table td")
    shown = {"same": ["<b>", "é"], "half": ["0.5", "384"], "huge": [str(2**63 - 1)]}

    for name, texts in shown.items():
        screen.show_values(name, "table")
        expect(cells).to_have_text(texts)
    screen.show_values("classes", "table")
    expect(screen(".value-table thead th")).to_have_text(["", "cat", "dog"])
    screen.show_values("parts", "table")
    screen.root.get_by_role("slider", name="item").fill("1")
    expect(cells).to_have_text(["0.75"])
    screen.show_values("empty", "table")
    expect(screen(".value-body")).to_have_text("This tensor has no elements.")


def test_clicking_a_cell_traces_that_element(open_live):
    screen = open_live(negated(np.arange(6, dtype=np.float32).reshape(2, 3)))

    screen.show_values("y", "table")
    screen(".value-table td").nth(5).click()

    expect(screen(".trace-source")).to_contain_text("input x[1, 2] = 5.0")
    expect(screen.item("x")).to_contain_class("is-lit")


def test_a_page_spends_its_budget_on_the_findings_path_and_says_what_it_left_out(open_page):
    name = "bert_swapped_inputs"
    screen = open_page(onnxscope.diagnose(export_path(name), export_inputs(name)), budget=200)

    screen.show_values("attention_mask", "table")
    expect(screen(".value-table td")).to_have_text(["1"] * 6)
    screen.show_values("embeddings.word_embeddings.weight", "table")
    expect(screen(".value-body")).to_contain_text("Only the statistics")
    expect(screen(".pickers .statistics")).to_contain_text("mean")
    screen(".crumb").first.click()
    expect(screen(".page-note")).to_contain_text("did not fit its budget of 200 B")


def test_hidden_weights_reach_no_part_of_the_page(open_page, tmp_path):
    subject = Subject([parse("(float x) => (float y) { y = Mul(x, w) }", w=np.float32(1234.5))])
    subject.hide_weights = True
    write_page(subject, tmp_path / "private.html")
    screen = open_page(tmp_path / "private.html")

    screen.show_values("w", "table")

    expect(screen(".value-body")).to_have_text("Weights were left out.")
    expect(screen(".operand .value")).to_have_text("scalar")
