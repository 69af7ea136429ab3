"""What version 0.1.0 offered still works, and the snapshots that it wrote still open, whole.

released.json was recorded with that version. It lists names, parameters, flags and JSON keys, and
what each snapshot holds. Add to it at a release; never remove from it.
"""

import hashlib
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest

import onnxscope
from onnxscope.cli import main
from tests.support.models import export_path

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "released.json").read_text())
BERT, UNET = (
    [str(path), str(path.with_suffix(".inputs.npz"))]
    for path in map(export_path, ("bert_swapped_inputs", "unet"))
)
CALLS = {
    "debug": [*BERT, "--profile"],
    "view": [*BERT, "--output", "page.html"],
    "shapes": [BERT[0]],
    "compare": [UNET[0], "optimization=all", UNET[1]],
    "check": [BERT[0], "--target", "wonnx"],
    "fix": [*BERT, "--output", "mended.onnx"],
    "extract": [*BERT, "--output", "repro"],
    "sweep": BERT,
}
# The keys of these objects are the model's own names.
KEYED_BY_NAME = set("tensors symbols seconds calls inputs dims modules dtypes nodes".split())


def released_by(command):
    """The flags and JSON keys that a command had."""
    return {name for name in RELEASED["surface"] if re.match(rf"{command}(\.| --)", name)}


def python_names():
    for name in onnxscope.__all__:
        value = getattr(onnxscope, name)
        members = {name: value}
        if inspect.isclass(value):
            public = {m for m in (*dir(value), *inspect.get_annotations(value)) if m[0] != "_"}
            members |= {f"{name}.{member}": getattr(value, member, None) for member in public}
        for label, member in members.items():
            yield label
            if inspect.isfunction(member):
                yield from parameters(label, member)


def parameters(label, function):
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{label}({at}: {parameter.name})"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{label}({parameter.name}=)"


def json_keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path}[]")
    elif isinstance(value, dict):
        by_name = path.rpartition(".")[2] in KEYED_BY_NAME
        for key, item in value.items():
            yield (inner := f"{path}.{'*' if by_name else key}")
            yield from json_keys(item, inner)


def test_every_released_python_name_and_parameter_is_still_there():
    released = set(RELEASED["surface"]).difference(*map(released_by, CALLS))

    assert released - set(python_names()) == set()


@pytest.mark.parametrize("command", CALLS)
def test_every_released_flag_and_json_key_is_still_there(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = re.findall(r"(?<![\w-])--[\w-]+", capsys.readouterr().out)
    main([command, *CALLS[command], "--json"])
    keys = json_keys(json.loads(capsys.readouterr().out), command)

    assert released_by(command)
    assert released_by(command) - {*keys, *(f"{command} {flag}" for flag in flags)} == set()


@pytest.mark.parametrize("name", RELEASED["snapshots"])
def test_a_released_snapshot_opens_whole(name):
    snapshot, digest = onnxscope.load_snapshot(HERE / name), hashlib.sha256()
    for key in sorted(key for key in snapshot.run or () if key in snapshot.run):
        digest.update(key.encode() + np.asarray(snapshot.run[key]).tobytes())

    assert RELEASED["snapshots"][name] == {
        "values": digest.hexdigest(),
        "findings": [[found.kind, found.node, found.message] for found in snapshot.findings],
        "compared": snapshot.comparison and snapshot.comparison.compared,
    }
