"""Coloring by multiply-adds, weight bytes and activation bytes, in a real browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from onnxscope.costs import numbers_by_node, numbers_in_run
from tests.support.models import FIXTURES, export_inputs, export_path, parse
from tests.support.toolchains import decoding_steps

UNITS = {"k": 1e3, "M": 1e6, "kB": 1e3, "MB": 1e6}


def number(text):
    digits, _, unit = text.partition(" ")
    return float(digits) * UNITS.get(unit, 1)


def test_a_page_shows_the_figures_of_info_at_the_sizes_of_its_run(open_page):
    path, feeds = export_path("llama_dynamo"), export_inputs("llama_dynamo")
    info = onnxscope.info(path, dims={name: value.shape for name, value in feeds.items()})
    screen = open_page(onnxscope.run(path, feeds))

    for label, figure in [
        ("multiply-adds", "macs"),
        ("weight bytes", "weight_bytes"),
        ("activation bytes", "activation_bytes"),
    ]:
        screen.root.get_by_label("Color by").select_option(label)

        expect(screen(".totals-title")).to_have_text(label)
        shown = screen.item("model/layers.1/").locator(".mark").text_content()
        expected = getattr(info.modules["model/layers.1"], figure)
        assert number(shown) == pytest.approx(expected, rel=0.01)
        total = screen(".value-head .type-text").text_content()
        assert number(total) == pytest.approx(getattr(info, figure), rel=0.01)


def test_the_figures_follow_the_dims_and_say_what_is_assumed_or_unknown(open_live):
    model = parse(
        "(float[rows, 4] x) => (float[rows, 4] y) { [known] t = MatMul(x, w) [odd] y = mine.Op(t) }",
        domains=["mine"],
        w=np.ones((4, 4), np.float32),
    )
    screen = open_live(onnxscope.info(model))

    expect(screen(".totals-notes")).to_contain_text("Assuming rows=1.")
    expect(screen(".totals-notes")).to_contain_text("unknown, for 1 node: odd")
    expect(screen.item("odd").locator(".mark")).to_have_text("unknown")

    screen.root.get_by_label("Size of rows").fill("10")
    screen.root.get_by_label("Size of rows").press("Enter")

    expect(screen.item("known").locator(".mark")).to_have_text("160")
    expect(screen(".totals-notes")).to_contain_text("At rows=10.")


def test_a_run_gives_the_branch_and_the_sizes_that_values_decide():
    path = FIXTURES / "toolchains" / "t5_merged.onnx"
    cached = onnxscope.run(path, decoding_steps(str(path), head_size=8)["cached step"])
    run = onnxscope.run(export_path("detector_nms"), export_inputs("detector_nms"))
    kept = next(node for node in run.graph.nodes if node.op_type == "NonMaxSuppression")

    assert {cached.status(id) for id in numbers_in_run(cached).macs} == {"ran"}
    assert numbers_in_run(run).activation_bytes[kept.id] == run[kept.outputs[0]].nbytes
    assert numbers_by_node(run.graph, None).activation_bytes[kept.id] is None


@pytest.mark.parametrize("path", ["toolchains/llama_int4.onnx", "models/sklearn_zipmap.onnx"])
def test_packed_weights_and_trees_have_the_parameters_that_info_counts(open_page, path):
    counted = onnxscope.info(FIXTURES / path).parameters
    shown = f"{counted / 1000:.3g}K" if counted >= 1000 else counted

    expect(open_page(FIXTURES / path).root).to_contain_text(f"nodes · {shown} params")
