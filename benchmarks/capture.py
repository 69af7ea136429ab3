"""Capturing every tensor, against the faster of Polygraphy's mark-all and exposing them all.

python -m benchmarks.capture [--peer-python PYTHON]

PYTHON has polygraphy, onnx and onnxruntime, and no torch, which slows Polygraphy down.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.measuring import Figures, medians
from benchmarks.models import inputs_path, minilm_inputs_path, model_path

VARIANTS = Path(__file__).with_name("capture_variants.py")
BUDGET = "256MB"


def compare(
    title: str, model: Path, inputs: Path, budgets: list[str], options: argparse.Namespace
) -> None:
    commands = {
        name: [sys.executable, VARIANTS, name, model, inputs] for name in ("plain", "exposed")
    }
    if options.peer_python:
        commands["polygraphy"] = [options.peer_python, VARIANTS, "polygraphy", model, inputs]
    for budget in budgets:
        label = f"onnxscope {budget or 'default'}"
        commands[label] = [
            sys.executable,
            VARIANTS,
            "onnxscope",
            model,
            inputs,
            *filter(None, [budget]),
        ]
    rows = medians(commands, options.repeats)
    peer = min(
        (name for name in ("exposed", "polygraphy") if name in rows), key=lambda n: rows[n]["run"]
    )
    show(f"{title}; ratios to {peer}", rows, rows[peer])


def show(title: str, rows: dict[str, Figures], base: Figures) -> None:
    print(f"\n{title}\n{'':20}{'until run returns':>20}{'and read all':>20}{'peak memory':>20}")
    for name, row in rows.items():
        times = (
            f"{t:.2f} s ({t / base['run']:.2f}x)" for t in (row["run"], row.get("read", row["run"]))
        )
        peak = f"{row['peak_mb']:.0f} MB ({row['peak_mb'] / base['peak_mb']:.2f}x)"
        print(f"{name:20}" + "".join(f"{cell:>20}" for cell in (*times, peak)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    minilm, batch8 = model_path("minilm"), minilm_inputs_path(8, 256)
    compare("MiniLM, batch 8, sequence 256", minilm, batch8, [BUDGET, ""], options)
    compare("llama80", model_path("llama80"), inputs_path("llama80"), [""], options)

    command = [sys.executable, VARIANTS, "clicks", minilm, batch8, BUDGET]
    clicks = medians({"clicks": command}, 1)["clicks"]
    print(
        f"\nOne read in random order, {BUDGET}: "
        f"median {clicks['median']:.3f} s, worst {clicks['worst']:.3f} s"
    )

    batch80 = minilm_inputs_path(80, 256)
    commands = {
        "plain": [sys.executable, VARIANTS, "plain", minilm, batch80],
        f"onnxscope {BUDGET}": [sys.executable, VARIANTS, "onnxscope", minilm, batch80, BUDGET],
    }
    rows = medians(commands, 1)
    show("MiniLM, batch 80; ratios to a plain run", rows, rows["plain"])


if __name__ == "__main__":
    main()
