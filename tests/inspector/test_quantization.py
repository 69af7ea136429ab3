"""A quantized tensor's range on its histogram, and its ranges by channel."""

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.comparison import conversions
from tests.comparison.quantized_models import conv_net


@pytest.fixture(scope="module")
def diff():
    """It was calibrated on values between 0 and 1."""
    model, feeds = conv_net()
    return onnxscope.compare(
        conversions.static_int8(model, {"x": feeds["x"].clip(0, 1)}), model, feeds
    )


@pytest.mark.browser
@pytest.mark.parametrize("host", ["open_live", "open_page"])
def test_the_range_is_drawn_on_the_histogram_and_by_channel(diff, host, request):
    screen = request.getfixturevalue(host)(diff)
    screen.wait_for("app.histogramBands.entries.length > 0")
    screen.show_values("x", "histogram")
    expect(screen(".map-note")).to_contain_text("int8 holds 0 to 1, and clips")
    expect(screen(".map .shapelayer path")).to_have_count(1)
    band = screen(".map .plot").evaluate("plot => plot.layout.shapes[0]")
    assert (band["x0"], band["x1"]) == pytest.approx((0, 1))

    screen.show_values("x", "channels")
    expect(screen(".map-note")).to_contain_text("Red bars are clipped")
    expect(screen(".map .barlayer .point")).to_have_count(4)
    bars = screen(".map .plot").evaluate("plot => plot.data[0]")
    np.testing.assert_allclose(bars["base"], diff.run["x"].min((0, 2, 3)))


@pytest.mark.parametrize("suffix", [".html", ".onnxscope"])
def test_a_file_without_values_has_no_ranges(diff, suffix, tmp_path):
    path = onnxscope.save(diff, tmp_path / f"private{suffix}", values=False)
    if suffix == ".html":
        assert "quantization.channels" not in path.read_text()
    else:
        assert diff.quantized and not onnxscope.load_snapshot(path).comparison.quantized
