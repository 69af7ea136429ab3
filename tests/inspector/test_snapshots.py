import zipfile

import ml_dtypes
import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from onnxscope.inspector import downloads
from onnxscope.inspector.subject import Subject
from tests.support.models import export_inputs, export_path, parse

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def report():
    name = "bert_swapped_inputs"
    return onnxscope.diagnose(export_path(name), export_inputs(name))


def exported(screen, label):
    screen.button("Export").click()
    with screen.page.expect_download() as download:
        screen.root.get_by_text(label, exact=True).click()
    return download.value


def test_the_export_menu_downloads_files_named_for_what_they_hold(
    open_live, open_page, report, tmp_path
):
    screen = open_live(report, onnxscope.infer_shapes(report.graph))
    for label, name in (
        ("Snapshot", "with-weights-with-values"),
        ("Snapshot without weights", "no-weights-with-values"),
        ("Snapshot without any values", "no-weights-no-values"),
    ):
        download = exported(screen, label)
        snapshot = onnxscope.load_snapshot(download.path())

        assert download.suggested_filename == f"bert_swapped_inputs-{name}.onnxscope"
        assert snapshot.report.findings[0].node_id == report.findings[0].node_id
        assert snapshot.shapes is not None
        assert (snapshot.left_out == ()) == (label == "Snapshot")
        assert ("input_ids" in snapshot.run) == ("with-values" in name)

    download = exported(screen, "Offline page without weights")
    assert download.suggested_filename == "bert_swapped_inputs-no-weights-with-values.html"
    download.save_as(tmp_path / "b.html")
    page = open_page(tmp_path / "b.html")
    expect(page(".sidebar")).to_contain_text(report.findings[0].message)
    page.show_values("embeddings.word_embeddings.weight", "table")
    expect(page(".value-body")).to_contain_text("left out")


@pytest.mark.parametrize("host", ["open_live", "open_page"])
def test_any_tensor_is_exported_as_npy(host, request):
    stored = {
        "matrix": np.arange(6, dtype=np.float32).reshape(2, 3),
        "scalar": np.array(2**62 + 1),
        "flags": np.array([True, False]),
        "words": np.array(["é", "two"]),
        "narrow": np.array([0.5, 384], ml_dtypes.bfloat16),
    }
    screen = request.getfixturevalue(host)(parse("(float x) => (float y) { y = Neg(x) }", **stored))

    for name, array in stored.items():
        screen.show_values(name, "table")
        download = exported(screen, "Tensor as .npy")
        expected = array.astype(np.float32) if name == "narrow" else array
        np.testing.assert_array_equal(np.load(download.path()), expected, strict=True)
    assert download.suggested_filename == "narrow-as-float32.npy"


def test_save_takes_a_widget_and_keeps_what_it_shows_now(report, tmp_path):
    debugger = onnxscope.Debugger(report)
    widget = onnxscope.inspect(debugger, onnxscope.infer_shapes(report.graph))
    widget.subject.answer("debugger", "move", {"how": "resume"})

    snapshot = onnxscope.load_snapshot(onnxscope.save(widget, tmp_path / "a.onnxscope"))

    assert snapshot.run.failure.node.id == report.run.failure.node.id
    assert snapshot.shapes is not None and snapshot.findings
    assert Subject([widget]).run is debugger.run
    assert onnxscope.save(widget, tmp_path / "a.html").stat().st_size > 1_000_000


def test_a_large_export_stays_beside_the_notebook_and_replaces_nothing(
    report, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(downloads, "MOST_DOWNLOAD_BYTES", 10)
    options = {"weights": True, "values": True}
    paths = {Subject([report]).answer("exports", "snapshot", options)["path"] for _ in range(2)}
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

    screen.app("app.valuePanel.show('w')")
    if options:
        expect(screen(".value-body")).to_contain_text("left out")
        assert weight.T.tobytes() not in b"".join(
            map(zipfile.ZipFile(path).read, zipfile.ZipFile(path).namelist())
        )
    else:
        expect(screen.root.get_by_role("tab", name="Compare")).to_be_visible()
        np.testing.assert_array_equal(
            onnxscope.load_snapshot(path).comparison.error("w"), weight - weight.T
        )


def test_the_demos_page_with_everything_is_under_three_megabytes(report, tmp_path):
    results = [report, onnxscope.infer_shapes(report.graph)]
    assert onnxscope.save(results, tmp_path / "a.html", note="hi").stat().st_size < 3_000_000
