"""int8 against fp32 MiniLM, beside Polygraphy's mark-all comparison through its silent API.

python -m benchmarks.compare [--peer-python PYTHON]

PYTHON has polygraphy, onnx and onnxruntime, and no torch, which slows Polygraphy down.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.measuring import Figures, medians
from benchmarks.models import inputs_path, minilm_inputs_path, model_path

VARIANTS = Path(__file__).with_name("compare_variants.py")
LABELS = {
    "polygraphy": "Polygraphy",
    "metrics": "first divergence, all metrics",
    "blame": "and blame",
    "effects": "and effects",
    "unbounded": "no budget",
    "budget": "memory=256MB",
}


def show(title: str, rows: dict[str, Figures]) -> None:
    base = next(iter(rows.values()))
    print(f"\n{title}\n{'':30}{'whole process':>18}{'CPU':>18}{'peak memory':>18}{'tensors':>9}")
    for name, row in rows.items():
        cells = [f"{row[key]:.2f} s ({row[key] / base[key]:.2f}x)" for key in ("seconds", "cpu")]
        cells.append(f"{row['peak_mb']:.0f} MB ({row['peak_mb'] / base['peak_mb']:.2f}x)")
        print(f"{LABELS[name]:30}{''.join(f'{cell:>18}' for cell in cells)}{row['compared']:>9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="skip effects and the memory budget")
    options = parser.parse_args()
    models = [model_path("minilm_int8"), model_path("minilm")]

    def commands(names: list[str], inputs: Path) -> dict[str, list[object]]:
        python = {"polygraphy": options.peer_python}
        return {n: [python.get(n, sys.executable), VARIANTS, n, *models, inputs] for n in names}

    names = ["polygraphy"] * bool(options.peer_python) + ["metrics", "blame"]
    names += [] if options.quick else ["effects"]
    rows = medians(commands(names, inputs_path("minilm")), options.repeats)
    show("Batch 2, sequence 13", rows)
    print(f"Blame alone: {rows['blame']['seconds'] - rows['metrics']['seconds']:.2f} s", flush=True)
    if not options.quick:
        large = commands(["unbounded", "budget"], minilm_inputs_path(4, 256))
        show("Batch 4, sequence 256, with blame", medians(large, 1))


if __name__ == "__main__":
    main()
