"""How often `check --target tract` agrees with the real tract.

    pip install tract
    python -m benchmarks.tract_agreement            # the models that the profile was repaired on
    python -m benchmarks.tract_agreement --held-out # others

Each model is tried as exported, and as `onnxscope shapes --output` prepares it for its inputs.
Our verdict is that a model is blocked if `check` gives an error that is a blocker.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import onnxscope
from benchmarks.models import inputs_path, model_path
from tests.support.models import CASES, EXPORTS, case_files

HELD_OUT = ["minilm_int8", "piper", "kokoro", "llama80"]
TIMEOUT_SECONDS = 120
Trial = tuple[str, Path, Path]


def tract_stage(model: Path, inputs: Path) -> str:
    """Where tract stopped: load, import or run; or `ran`."""
    command = [sys.executable, Path(__file__).with_name("tract_worker.py"), model, inputs]
    environment = {**os.environ, "RUST_BACKTRACE": "0"}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "timeout"
    if not done.stdout.split():
        sys.exit(f"tract did not start: {done.stderr[-300:]}")
    return done.stdout.split()[-1]


def trials(held_out: bool, folder: Path) -> Iterator[Trial]:
    names = HELD_OUT if held_out else [*EXPORTS, "minilm"]
    files = [(name, model_path(name), inputs_path(name)) for name in names]
    for name, model, inputs in files + ([] if held_out else [(c, *case_files(c)) for c in CASES]):
        yield name, model, inputs
        graph, feeds = onnxscope.load(model), np.load(inputs)
        if all(tensor.id in feeds for tensor in graph.inputs):
            dims = {tensor.id: feeds[tensor.id].shape for tensor in graph.inputs}
            shapes = onnxscope.infer_shapes(graph, dims=dims)
            if not shapes.analysis.clashes:
                yield f"{name}, prepared", shapes.prepare(inputs).save(folder / "a.onnx"), inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help=f"try {', '.join(HELD_OUT)}")
    parser.add_argument("--target", default="tract", help="another file for the profile")
    arguments = parser.parse_args()
    tally: Counter[tuple[str, bool]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, model, inputs in trials(arguments.held_out, Path(folder)):
            found = onnxscope.check(model, target=arguments.target).blockers
            errors = [blocker.finding for blocker in found if blocker.finding.severity == "error"]
            stage = tract_stage(model, inputs)
            # Where onnxruntime fails too, the inputs are at fault, and only the import can count.
            is_fed_badly = stage == "run" and onnxscope.run(model, inputs).failure is not None
            outcome = "works" if stage == "ran" or is_fed_badly else f"fails at {stage}"
            agrees = bool(errors) == (outcome != "works")
            tally[outcome, agrees] += 1
            ours = ", ".join(dict.fromkeys(e.op_type or e.kind for e in errors)) or "no blocker"
            print(f"{'agree ' if agrees else 'DIFFER'}  {name:38} tract {outcome:16} we: {ours}")
    for outcome in sorted({outcome for outcome, _ in tally}):
        total = tally[outcome, True] + tally[outcome, False]
        print(f"tract {outcome}: we agree on {tally[outcome, True]} of {total}")
    print(f"In all: {sum(n for (_, agrees), n in tally.items() if agrees)} of {tally.total()}")


if __name__ == "__main__":
    main()
