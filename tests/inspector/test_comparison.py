"""A comparison in the inspector, and its heatmap figure."""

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
    expect(screen(".comparison-maps .heatmaplayer image")).to_have_count(3)
    assert screen.app("app.valuePanel.shown.element") == list(WORST)

    plots = screen(".comparison-maps .plot")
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
            const ranges = [...document.querySelectorAll(".comparison-maps .plot")]
                .map((plot) => plot.layout.xaxis.range);
            return ranges[2][1] < 900 && new Set(ranges.map(String)).size === 1;
        }"""
    )
