"""The browser's declared types catch typos, and name the requests that Python answers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from onnxscope.inspector.feature import installed_features
from onnxscope.inspector.packing import WEB

ROOT = Path(__file__).parents[2]
TYPOS = [
    "app.sidebarr.refresh();",
    'feature.requestt("blockers", { target: "burn" });',
    'feature.request("blockerz", { target: "burn" });',
    'feature.request("blockers", { targett: "burn" });',
    "feature.state.namez.join();",
    "app.model.root.childrenn.at(0);",
    "app.state.findings[0].mesage.trim();",
    'app.on("selection statee", () => {});',
    'app.sidebar.add({ title: "A", render: () => null, ordr: 1 });',
]


def test_each_typo_fails_the_type_check(tmp_path):
    compiler = ROOT / "node_modules/.bin/tsc"
    if not compiler.exists():
        pytest.skip("Run `npm install` first.")
    copy = shutil.copytree(WEB, tmp_path / WEB.relative_to(ROOT))
    shutil.copy(ROOT / "tsconfig.json", tmp_path)
    head = '/** @param {App} app @param {Feature<"targets">} feature */ export function f(app, feature) {'
    (copy / "typos.js").write_text("\n".join([head, *TYPOS, "}"]))

    output = subprocess.run([compiler], cwd=tmp_path, capture_output=True, text=True).stdout

    lines = {int(line) for line in re.findall(r"typos\.js\((\d+),", output)}
    assert lines == set(range(2, len(TYPOS) + 2))


@pytest.mark.parametrize("feature", installed_features()[0])
def test_the_declared_requests_are_those_that_python_answers(feature):
    name = feature.__module__.rpartition(".")[2]
    own = WEB / "features" / name / "messages.d.ts"
    text = (own if own.exists() else WEB / "types/messages.d.ts").read_text()
    entry = re.search(rf"^  {name}: {{$.*?^  }};$", text, re.MULTILINE | re.DOTALL)[0]

    answered = {method for method, found in vars(feature).items() if hasattr(found, "is_request")}

    assert set(re.findall(r"(\w+)\((?:args|\))", entry)) == answered
