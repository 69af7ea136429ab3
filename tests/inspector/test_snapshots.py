import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from onnxscope.inspector.features import snapshots
from onnxscope.inspector.subject import Subject
from tests.support.models import export_inputs, export_path, parse

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def report():
    name = "bert_swapped_inputs"
    return onnxscope.diagnose(export_path(name), export_inputs(name))


def test_the_export_menu_downloads_a_snapshot(open_live, report):
    screen = open_live(report, onnxscope.infer_shapes(report.graph))
    for label, is_whole in (("Snapshot", True), ("Snapshot without weights", False)):
        screen.button("Export").click()
        with screen.page.expect_download() as download:
            screen.root.get_by_text(label, exact=True).click()
        snapshot = onnxscope.load_snapshot(download.value.path())

        assert download.value.suggested_filename == "bert_swapped_inputs.onnxscope"
        assert snapshot.report.findings[0].message == report.findings[0].message
        assert snapshot.shapes is not None
        assert (snapshot.left_out == ()) == is_whole


def test_a_large_export_stays_beside_the_notebook_and_replaces_nothing(
    report, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(snapshots, "MOST_DOWNLOAD_BYTES", 10)
    options = {"weights": True, "values": True}
    paths = {Subject([report]).answer("snapshots", "export", options)["path"] for _ in range(2)}
    assert [onnxscope.load_snapshot(path).report.ok for path in paths] == [False, False]


def test_a_snapshots_path_opens_on_its_finding_note_and_gaps(open_live, report, tmp_path):
    path = onnxscope.save(report, tmp_path / "a.onnxscope", note="<b>mine</b>", weights=False)
    screen = open_live(path)

    expect(screen(".snapshot-note")).to_have_text("<b>mine</b>")
    expect(screen('[data-section="snapshot"]')).to_contain_text("weights")
    expect(screen(".sidebar")).to_contain_text(report.findings[0].message)
    screen.show_values(report.run.failure.node.inputs[0], "heatmap")
    expect(screen.root).to_contain_text("left out of the snapshot")


@pytest.mark.parametrize("options", [{}, {"weights": False}])
def test_a_snapshots_page_has_findings_shapes_differences_and_heatmaps(
    open_page, tmp_path, options
):
    text = "(float[rows,8] x) => (float[rows,8] y) { t = MatMul(x, w) y = Tanh(t) }"
    weight, x = np.random.default_rng(0).random((2, 8, 8), "f")
    model = parse(text, w=weight)
    diff = onnxscope.compare(model, parse(text, w=weight.T), {"x": x})
    path = onnxscope.save(
        [diff, onnxscope.infer_shapes(model)], tmp_path / "a.onnxscope", **options
    )
    screen = open_page(onnxscope.load_snapshot(path))

    expect(screen(".sidebar")).to_contain_text(onnxscope.load_snapshot(path).findings[0].message)
    expect(screen(".graph")).to_contain_text("rows")
    screen.app("app.valuePanel.show('t')")
    expect(screen(".js-plotly-plot .hm")).to_have_count(3)


def test_the_demos_page_with_everything_is_under_three_megabytes(report, tmp_path):
    results = [report, onnxscope.infer_shapes(report.graph)]
    assert onnxscope.save(results, tmp_path / "a.html", note="hi").stat().st_size < 3_000_000
