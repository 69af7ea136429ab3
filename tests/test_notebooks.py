import html
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"

# What each notebook's prose tells its reader to see in the outputs.
PROMISED = {
    "crosscheck": ["no fault found", "tract refuses it", "run_tract.py"],
    "debugging": ["look swapped", "input_ids[0, 4] = 40000", "236 of 236 nodes ran"],
    "explore": ["multiply-adds", "heads by index", "channels by energy"],
    "generation": [
        "position_ids has no effect",
        "it turns 16 into 15",
        "the positions do not advance with the cache",
        "8 calls of 1 model: no fault found",
    ],
    "int8": ["every value there rounds to 0", "best score 0.00", "one scale from the whole batch"],
    "pytorch_parity": ["in training mode", "all within tolerance", "linear1.bias[7]"],
    "shapes": ["must be at most 64", "identical outputs", "'Mod'", "n_boxes"],
    "sharing": ["withheld for privacy", "all within tolerance", "repro.py fails the same way"],
    "sweep": ["5 of 40 samples failed, with 2 causes", "[4, 12, 25]", "MaxPool"],
}


def words_shown(notebook):
    pieces = []
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        data = output.get("data", {})
        figure = data.get("application/vnd.plotly.v1+json", {})
        pieces += [output.get("text", ""), data.get("text/plain", ""), str(figure.get("layout"))]
        pieces.append(html.unescape(re.sub(r"<[^>]*>", "", data.get("text/html", ""))))
    return " ".join(pieces).replace("`", "")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_from_an_empty_folder_and_shows_what_it_says(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert notebook.cells[-2].source.startswith("## Try it on your own model")
    assert f"({path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")

    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()

    shown = words_shown(notebook)
    assert [words for words in PROMISED[path.stem] if words not in shown] == []
    assert not any(tmp_path.iterdir())
    for cell in notebook.cells:
        outputs = cell.get("outputs", ())
        failed = any(output.output_type == "error" for output in outputs)
        assert failed == ("raises-exception" in cell.metadata.get("tags", ()))
        if cell.source.endswith("\n%onnxscope"):
            assert "application/vnd.jupyter.widget-view+json" in outputs[-1].data
