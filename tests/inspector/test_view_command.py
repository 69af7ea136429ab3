import json
import os

import pytest

from onnxscope.cli import main, view
from tests.support.commands import onnxscope_json
from tests.support.models import export_path

BERT = export_path("bert_swapped_inputs")


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """The addresses that a browser was asked to open."""
    addresses = []
    monkeypatch.setattr(view.webbrowser, "open", lambda url: addresses.append(url) or True)
    monkeypatch.setattr(view.tempfile, "tempdir", os.fspath(tmp_path))
    return addresses


def test_view_with_inputs_writes_the_page_and_reports_the_failure(tmp_path):
    page = tmp_path / "bug.html"

    status, report = onnxscope_json("view", BERT, BERT.with_suffix(".inputs.npz"), "--output", page)

    assert (status, report["findings"][0]["kind"]) == (1, "index_out_of_bounds")
    assert report["output"] == str(page)
    assert page.stat().st_size < 3_000_000


@pytest.mark.parametrize(
    ("has_display", "has_output", "opens"), [(True, False, 1), (True, True, 0), (False, False, 0)]
)
def test_a_browser_opens_only_with_a_display_and_no_output(
    has_display, has_output, opens, opened, monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(view, "_has_display", lambda: has_display)
    output = ["--output", str(tmp_path / "a.html")] * has_output

    assert main(["view", str(export_path("lstm")), *output, "--json"]) == 0

    assert json.loads(capsys.readouterr().out)["output"].startswith(str(tmp_path))
    assert len(opened) == opens


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--output", "model.onnx"], "in .html"),
        (["--output", "no/such/folder.html"], "Cannot write"),
        (["--budget", "lots"], "not a size"),
        (["--profile"], "needs INPUTS"),
    ],
)
def test_bad_flags_are_named(words, message, opened, capsys):
    assert main(["view", str(export_path("lstm")), *words]) == 2
    assert message in capsys.readouterr().err
