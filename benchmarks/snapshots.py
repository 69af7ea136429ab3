"""The time and peak memory of saving and reading a snapshot, beside those of the run alone.

MiniLM at batch 8 and sequence 256, with a budget of 256 MB. It needs 2 GB of temporary disk.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import onnxscope
from benchmarks.measuring import medians
from benchmarks.models import minilm_inputs_path, model_path

STEPS = ("run", "run and save", "open and read one")


def take(step: str, model: str, inputs: str, file: str) -> None:
    start = time.perf_counter()
    if step == "open and read one":
        onnxscope.load_snapshot(file).run["last_hidden_state"]
    else:
        run = onnxscope.run(model, inputs, memory="256MB")
        if step == "run and save":
            onnxscope.save(run, file)
    print(json.dumps({"seconds": time.perf_counter() - start}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--take", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.take:
        take(*arguments.take)
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "minilm.onnxscope")
        files = model_path("minilm"), minilm_inputs_path(8, 256), file
        start = sys.executable, "-m", "benchmarks.snapshots", "--take"
        figures = medians({step: [*start, step, *files] for step in STEPS}, arguments.repeats)
        print(f"the file has {file.stat().st_size / 1e6:,.0f} MB")
    for step, found in figures.items():
        ratio = found["peak_mb"] / figures["run"]["peak_mb"]
        print(
            f"{step:<18} {found['seconds']:6.2f} s {found['peak_mb']:6.0f} MB ({ratio:.2f}x the run)"
        )


if __name__ == "__main__":
    main()
