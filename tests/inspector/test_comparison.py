"""A comparison in the inspector, and its heatmap figure."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import parse

WORST = (1, 321, 654)


@pytest.fixture(scope="module")
def diff():
    """One element in a million is wrong, from `/block/add` on."""

    def model(bias):
        return parse(
            """(float[2, 500, 1000] x) => (float[2, 500, 1000] y) {
                ["/stem/sin"] s = Sin(x) ["/block/add"] a = Add(s, bias) ["/head/neg"] y = Neg(a)
            }""",
            bias=bias,
        )

    right = np.zeros((2, 500, 1000), np.float32)
    wrong = right.copy()
    wrong[WORST] = 0.25
    feeds = {"x": np.random.default_rng(0).normal(size=right.shape).astype(np.float32)}
    return onnxscope.compare(model(wrong), model(right), feeds)


def test_the_figure_keeps_one_bad_element_in_a_million(diff):
    figure = onnxscope.heatmap(diff, "a")
    value, reference, difference, ring = figure.data
    assert [trace.name for trace in (value, reference, difference)] == [
        "value",
        "reference",
        "difference",
    ]
    cells = np.asarray(difference.z)
    assert cells.size < 50_000 and np.count_nonzero(cells) == 1
    assert np.asarray(difference.customdata)[cells != 0].tolist() == [list(WORST[1:])]
    np.testing.assert_allclose(value.z - reference.z, cells, atol=1e-6)
    assert (ring.y[0], ring.x[0]) == WORST[1:]
    scale = figure.layout.coloraxis2
    assert -scale.cmin == scale.cmax == pytest.approx(0.25)
    assert (figure.layout.xaxis3.matches, figure.layout.yaxis2.matches) == ("x", "y")
    assert not np.any(onnxscope.heatmap(diff, "a", at=(0,)).data[2].z)


def test_the_figure_shows_values_whose_shapes_differ():
    model = parse("(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    figure = onnxscope.heatmap(onnxscope.compare(model, {"y": -x.T}, {"x": x}), "y")
    assert [np.shape(trace.z) for trace in figure.data] == [(2, 3), (3, 2)]


@pytest.mark.browser
@pytest.mark.parametrize("host", ["open_live", "open_page"])
def test_from_the_depth_plot_to_the_worst_element(diff, host, request):
    options = {"budget": 40_000_000} if host == "open_page" else {}
    screen = request.getfixturevalue(host)(diff, **options)
    expect(screen(".comparison")).to_contain_text("Mismatch")
    assert screen.app("app.overlayId") == "own-error"
    own = f"{diff.blame[0].own_snr_db:.1f} dB"
    expect(screen(".graph")).to_contain_text(own)

    screen.button("Error by depth").click()
    point = screen(".drawer .scatterlayer .trace").last.locator(".point").bounding_box()
    screen.page.mouse.click(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    expect(screen(".maps .heatmaplayer image")).to_have_count(3)
    assert screen.app("app.valuePanel.shown.element") == list(WORST)

    plots = screen(".maps .plot")
    cells = plots.last.evaluate("plot => plot.data[0].z.flat().filter(Boolean)")
    assert cells == [pytest.approx(0.25)]
    assert plots.last.evaluate("plot => plot.data[0].zmin + plot.data[0].zmax") == 0

    area = plots.first.locator(".nsewdrag").bounding_box()
    screen.page.mouse.move(area["x"] + 20, area["y"] + 20)
    screen.page.mouse.down()
    screen.page.mouse.move(area["x"] + 90, area["y"] + 80, steps=4)
    screen.page.mouse.up()
    screen.page.wait_for_function(
        """() => {
            const ranges = [...document.querySelectorAll(".maps .plot")]
                .map((plot) => plot.layout.xaxis.range);
            return ranges[2][1] < 900 && new Set(ranges.map(String)).size === 1;
        }"""
    )


def drawn(screen):
    """Of each map: the indices of its cells, their values and the ends of its scale."""
    script = "({ data: [c] }) => JSON.stringify([c.customdata, c.z, [c.zmin, c.zmax]])"
    plots = screen(".maps .plot").all()
    return [list(map(np.array, json.loads(plot.evaluate(script)))) for plot in plots]


@pytest.mark.browser
@pytest.mark.parametrize("budget", [None, "1MB", "40MB"], ids=["live", "pictures", "whole"])
def test_the_three_maps_show_the_same_elements_and_zoom_to_the_worst(budget, open_live, open_page):
    text = "(float[2, 256, 600] x) => (float[2, 256, 600] y) { y = Mul(x, w) }"
    x, noise = np.random.default_rng(0).normal(size=(2, 2, 256, 600)).astype(np.float32)
    models = (parse(text, w=w) for w in (1 + noise / 10, np.ones_like(x)))
    diff = onnxscope.compare(*models, {"x": x})
    size = {"width": 760, "height": 720}
    screen = open_page(diff, budget=budget, **size) if budget else open_live(diff, **size)
    expected = [*diff.values("y"), diff.error("y")]

    def check():
        maps = drawn(screen)
        for (indices, values, _), array in zip(maps, expected, strict=True):
            np.testing.assert_array_equal(indices, maps[0][0])
            np.testing.assert_array_equal(values, array[tuple(np.moveaxis(indices, -1, 0))])
        np.testing.assert_array_equal(maps[0][2], maps[1][2])
        assert list(diff.worst.worst_index) in maps[0][0].reshape(-1, 3).tolist()

    screen(".comparison-entry").first.click()
    expect(screen(".maps .heatmaplayer image")).to_have_count(3)
    expect(screen(".map-note")).to_contain_text("the largest difference")
    assert ("--budget" in screen(".map-note").inner_text()) == (budget == "1MB")
    check()
    boxes = [area.bounding_box() for area in screen(".nsewdrag").all()]
    assert min(min(box["width"], box["height"]) for box in boxes) >= 130

    screen.button("Go to the worst element").click()
    expect(screen(".map-note")).to_have_text("double-click to zoom out")
    expect(screen(".maps .heatmaplayer image")).to_have_count(3)
    check()
    screen.button("Maximize the panel").click()
    screen.wait_for("app.element.querySelector('.nsewdrag').getBoundingClientRect().height > 400")

    screen.show_values("w", "comparison")
    expect(screen(".value-head b")).to_have_text("w")
    expect(screen(".maps .heatmaplayer image")).to_have_count(3)
    indices, values, _ = drawn(screen)[2]
    np.testing.assert_allclose(values, noise[tuple(np.moveaxis(indices, -1, 0))] / 10, atol=1e-6)


@pytest.mark.browser
def test_a_tensor_in_a_loop_has_error_figures_and_a_quantized_one_real_statistics(open_live):
    text = """(float[32] x) => (float[32] y) {
        q = QuantizeLinear(x, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        y = Loop(count, "", d) <body = g(int64 i, bool c, float[32] h) => (bool go, float[32] n) {
            go = Identity(c)
            [grow] n = Mul(h, w)
        }>
    }"""
    models = (
        parse(text, scale=np.float32(s), zero=np.uint8(100), count=np.int64(3), w=np.float32(w))
        for s, w in ((0.25, 1.5), (0.125, 1))
    )
    diff = onnxscope.compare(*models, {"x": np.linspace(-2, 2, 32, dtype=np.float32)})
    screen = open_live(diff)

    screen.search("grow")
    card = screen('.operand-card[data-tensor="n"]')
    expect(card).to_contain_text(f"{diff.tensors['n@2'].scaled_snr_db:.1f} dB @2")
    screen.show_values("q", "comparison")
    expect(screen(".pickers .statistics")).to_contain_text("dequantizedmin-2max2")
