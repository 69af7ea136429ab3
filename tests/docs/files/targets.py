"""The target file of docs/targets.md, taken from the page itself."""

from pathlib import Path


def write(folder):
    page = (Path(__file__).parents[3] / "docs" / "targets.md").read_text(encoding="utf-8")
    (folder / "my-npu.json").write_text(page.split("```json")[1].split("```")[0])
