import onnx
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import case_files, export_inputs, export_path, plain_run

pytestmark = pytest.mark.browser
BERT, FEEDS = export_path("bert_swapped_inputs"), export_inputs("bert_swapped_inputs")
SAVE = "Save the repaired model"


def test_a_verified_fix_saves_a_model_that_runs_and_never_overwrites(
    open_live, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    screen = open_live(onnxscope.diagnose(BERT, FEEDS))

    screen.button(SAVE).click()

    expect(screen(".repairs-outcome")).to_contain_text("exchanged the names")
    expect(screen(".repairs-outcome")).to_contain_text("must stop doing so")
    assert plain_run(tmp_path / "bert_swapped_inputs.repaired.onnx", FEEDS)
    screen.button(SAVE).click()
    expect(screen(".repairs-outcome")).to_contain_text("exists already")


def test_no_offer_for_a_fault_of_the_inputs_or_in_an_offline_page(open_live, open_page):
    for screen in (
        open_live(onnxscope.diagnose(*case_files("sequence_too_long"))),
        open_page(onnxscope.diagnose(BERT, FEEDS)),
    ):
        expect(screen(".finding-body")).to_contain_text("Tried")
        expect(screen.button(SAVE)).to_have_count(0)


def test_two_models_mark_added_removed_and_changed_nodes(open_page):
    new = onnx.load(export_path("unet"))
    nodes = new.graph.node
    relu, pool = (next(n for n in nodes if n.op_type == op) for op in ("Relu", "MaxPool"))
    last = [node for node in nodes if node.op_type == "Relu"][-1]
    reader = next(node for node in nodes if last.output[0] in node.input)
    reader.input[list(reader.input).index(last.output[0])] = last.input[0]
    nodes.remove(last)
    nodes.append(onnx.helper.make_node("Neg", [relu.input[0]], ["negated"], "extra"))
    relu.input[0] = "negated"
    next(a for a in pool.attribute if a.name == "kernel_shape").ints[:] = [3, 3]

    screen = open_page([new, export_path("unet")])

    expect(screen(".changes summary")).to_have_text(["added1", "changed1", "removed1"])
    for id, mark in (("extra", "added"), (pool.name, "changed"), (reader.name, "−1")):  # noqa: RUF001
        screen.app("app.select(argument)", id)
        expect(screen.item(id)).to_contain_text(mark)
    screen.app("app.select(argument)", pool.name)
    expect(screen.root).to_contain_text("kernel_shape is [3, 3], and was [2, 2]")


def test_the_result_of_fix_is_shown_against_its_original(open_page):
    screen = open_page(onnxscope.fix(*case_files("dropout_left_on")))

    screen(".changes summary").click()
    screen(".changes-row").click()

    expect(screen.root).to_contain_text("training_mode is gone")


def test_what_onnxruntime_fuses_shows_offline_and_on_request(open_page, open_live):
    model = export_path("bert_unbound_dim")
    live = open_live(model)
    live.app("app.colorBy('changes-optimized')")

    for screen in (live, open_page([model, "optimization=all"])):
        expect(screen(".changes")).to_contain_text("291 nodes become")
        screen.app("app.select(argument)", "/bert/embeddings/LayerNorm/Sqrt")
        expect(screen.item("/bert/embeddings/LayerNorm/Sqrt")).to_contain_text("LayerNorm")
        expect(screen.root).to_contain_text("runs as")
