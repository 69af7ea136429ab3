import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import export_inputs, export_path, parse

pytestmark = pytest.mark.browser

GATHER = "/embeddings/token_type_embeddings/Gather"


def debugger_of(name):
    return onnxscope.Debugger(export_path(name), export_inputs(name))


def test_continue_to_a_failure_override_and_finish(open_live):
    debugger = debugger_of("bert_swapped_inputs")
    screen = open_live(debugger)

    screen.button("Continue").click()
    expect(screen.item(GATHER)).to_have_attribute("data-tone", "error")
    expect(screen(".finding").first).to_contain_text("attention_mask")

    screen.click("attention_mask")
    screen.root.get_by_label("New value").fill("0.5")
    screen.button("Override").click()
    expect(screen(".notice")).to_have_text("0.5 does not fit int64.")
    screen.button("Dismiss").click()
    screen.root.get_by_label("New value").fill("0")
    screen.button("Override").click()
    expect(screen(".debug-status")).to_contain_text("overridden")
    screen.button("Continue").click()

    expect(screen(".debug-status")).to_have_text("Finished")
    expect(screen(".finding")).to_have_count(0)
    assert debugger.failure is None and not debugger["attention_mask"].any()
    expect(screen(".sidebar")).to_contain_text("'attention_mask' was overridden")
    expect(screen(".all-clear")).to_have_count(0)
    expect(screen.item("attention_mask")).to_contain_text("overridden")

    screen.button("Undo attention_mask").click()
    expect(screen(".debug-status")).to_contain_text("failed")
    screen.button("Continue").click()
    expect(screen(".debug-status")).to_contain_text("Finishedwith no value for")
    screen.button("Restart").click()
    expect(screen(".debug-status")).to_contain_text("Before")
    assert debugger.reason == "start" and debugger.run.overridden == ()


def test_an_override_while_stepping_through_a_report_retires_its_findings(open_live):
    screen = open_live(export_path("bert_swapped_inputs"), export_inputs("bert_swapped_inputs"))
    screen.button("Step from here").click()
    expect(screen(".debug-status")).to_contain_text("Before")
    expect(screen(".finding")).to_contain_text("outside a table")

    def override(name, value):
        screen.search(name)
        screen.root.get_by_label("New value").fill(value)
        screen.button("Override").click()
        expect(screen(".override", has_text=name)).to_be_visible()
        screen.button("Continue").click()

    override("attention_mask", "0")
    expect(screen(".debug-status")).to_have_text("Finished")
    expect(screen(".finding")).to_have_count(0)
    again = onnxscope.inspect(screen.widget).subject
    assert again.findings == ()

    override("input_ids", "777")
    expect(screen(".finding")).to_contain_text("index 777")

    screen.button("Stop").click()
    expect(screen(".finding")).to_contain_text("index 1 is outside")


def test_an_overridden_value_is_not_set_beside_an_older_difference(open_live):
    model, reference = (
        parse(f"(float[20] x) => (float[20] y) {{ y = {op}(x) }}") for op in ("Sin", "Cos")
    )
    screen = open_live(onnxscope.compare(model, reference, {"x": np.ones(20, np.float32)}))
    screen.button("Step from here").click()
    expect(screen(".debug-status")).to_contain_text("Before")
    screen.click("x")
    screen.root.get_by_label("New value").fill("0")
    screen.button("Override").click()
    expect(screen(".comparison")).to_contain_text("without overrides")
    screen.button("Continue").click()
    expect(screen(".debug-status")).to_have_text("Finished")

    screen.show_values("y", "comparison")

    expect(screen(".tabs")).to_contain_text("Heatmap")
    expect(screen(".tabs")).not_to_contain_text("Compare")
    screen.button("Stop").click()
    expect(screen(".tabs")).to_contain_text("Compare")


def test_a_paused_run_has_no_remark_about_the_finished_one(open_live):
    screen = open_live(export_path("scripted_loop"), export_inputs("scripted_loop"))
    expect(screen(".sidebar")).to_contain_text("never ran")

    screen.button("Step through").click()

    expect(screen(".sidebar")).to_contain_text("paused")
    expect(screen(".sidebar")).not_to_contain_text("never ran")


def test_a_doubtful_override_asks_first_and_run_to_goes_back(open_live):
    text = """(float16[2] x) => (float16[2] y) {
        [first] s = Neg(x)
        y = Loop(count, "", s) <body = g(int64 i, bool c, float16[2] h) => (bool go, float16[2] n) {
            go = Identity(c)
            [twice] n = Add(h, h)
        }>
    }"""
    debugger = onnxscope.Debugger(parse(text, count=np.int64(3)), {"x": np.ones(2, np.float16)})
    screen, other = open_live(debugger.resume()), onnxscope.inspect(debugger)
    value, question = screen.root.get_by_label("New value"), screen(".debug-question")

    screen.app("app.select('n')")
    screen.root.get_by_label("Iteration to override").fill("1")
    value.fill("[1, 2, 3]")
    value.press("Enter")
    expect(question).to_contain_text("changes the shape from [2] to [3]")
    screen.button("Cancel").click()
    value.fill("70000")
    value.press("Enter")
    expect(question).to_contain_text("overflows float16, and becomes inf")
    assert debugger.run.overridden == ()
    screen.button("Override anyway").click()
    expect(screen(".override")).to_have_text("n@1")
    assert debugger["n@0"].tolist() == [-2, -2] and np.isposinf(debugger["y"]).all()

    screen.search("first")
    screen.button("Run to here").click()
    expect(screen(".debug-status")).to_contain_text("Beforefirst")
    assert other._state == screen.widget._state


def test_run_to_a_loop_and_step_through_it(open_live):
    debugger = debugger_of("scripted_loop")
    screen = open_live(debugger)
    status = screen(".debug-status")

    screen.search("/Loop")
    screen.button("Run to here").click()
    expect(status).to_contain_text("Before/Loop")
    screen.button("Into").click()
    expect(status).to_contain_text("@0")
    first = debugger.node
    assert screen.is_in_view(first.id)
    screen.button("Step").click()
    expect(status).not_to_contain_text(f"{first.id}@")
    screen.button("Out").click()
    expect(status).not_to_contain_text("@")
    assert debugger.node.graph is debugger.graph


def test_breakpoints_by_condition_and_by_node(open_live):
    model = parse("(float[2] x) => (float[2] z) { [root] y = Sqrt(x) [negate] z = Neg(y) }")
    debugger = onnxscope.Debugger(model, {"x": np.array([1, -1], np.float32)})
    screen = open_live(debugger)

    screen.root.get_by_label("Add a breakpoint").select_option("on the first NaN")
    expect(screen(".breakpoint")).to_have_text("on nan")
    screen.click("negate")
    screen.button("Break here").click()
    expect(screen.item("negate")).to_contain_text("break")
    screen.button("Continue").click()
    expect(screen(".debug-status")).to_contain_text("Afterroot")

    screen.button("Remove").first.click()
    expect(screen(".breakpoint")).to_have_text(["at negate"])


def test_time_is_measured_on_request_and_sums_over_modules(open_live):
    run = onnxscope.run(export_path("llama_dynamo"), export_inputs("llama_dynamo"))
    screen = open_live(run)

    screen.root.get_by_label("Color by").select_option("time")

    expect(screen(".totals-notes")).to_contain_text("optimized session")
    expect(screen(".totals-notes")).to_contain_text("Not fused: attention")
    seconds = run.profile(optimized=True).seconds
    expect(screen(".totals-table tbody tr").first).to_contain_text(max(seconds, key=seconds.get))

    screen.root.get_by_label("Session").select_option("Node by node")

    expect(screen(".totals-notes")).to_contain_text("unoptimized")
    number, unit = screen.item("model/layers.1/").locator(".mark").text_content().split()
    shown = float(number) * {"µs": 1e-6, "ms": 1e-3, "s": 1}[unit]
    assert shown == pytest.approx(run.profile().by_module()["model/layers.1"], rel=0.01)
