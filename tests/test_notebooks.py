from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"


def notebooks():
    for path in sorted(FOLDER.glob("*.ipynb")):
        downloads = "hf_hub_download" in path.read_text(encoding="utf-8")
        yield pytest.param(path, id=path.stem, marks=[pytest.mark.network] if downloads else [])


@pytest.mark.parametrize("path", list(notebooks()))
def test_a_notebook_is_saved_without_outputs_and_runs(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)

    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": FOLDER}}).execute()

    assert any(cell.get("outputs") for cell in notebook.cells)
