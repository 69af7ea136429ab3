"""Counts the false alarms on models that work, as their real toolchains write them.

python -m benchmarks.healthy [NAME ...] [--optimum-python PYTHON]

Each model is built once, into the cache folder. The exit status is 1 if any gets a finding.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measuring import run_measured
from benchmarks.models import CACHE
from benchmarks.toolchains import RECIPES


def built(name: str, optimum_python: str) -> tuple[Path, dict[str, Path]]:
    """A model's file, and its files of inputs by step."""
    folder = CACHE / "toolchains" / name.partition(".")[0]
    if not any(folder.glob(f"{name}.*.npz")):  # In another process, which frees its memory.
        build = [sys.executable, "-m", "benchmarks.toolchains", name, folder]
        subprocess.run([*build, "--optimum-python", optimum_python], check=True)
    steps = sorted(folder.glob(f"{name}.*.npz"), reverse=True)
    return folder / RECIPES[name].filename, {path.stem.split(".")[-1]: path for path in steps}


def _alarms(report: dict) -> list[dict]:
    """`shapes` lists each dynamic dim as its answer, not as a warning. A gap in it still counts."""
    answers = {c["message"] for c in report.get("causes", ()) if c["origin"] != "no_rule"}
    return [finding for finding in report.get("findings", ()) if finding["message"] not in answers]


def count_alarms(name: str, optimum_python: str) -> int:
    model, steps = built(name, optimum_python)
    commands = {
        **{f"debug, {step}": ["debug", model, path] for step, path in steps.items()},
        "debug, generated": ["debug", model],
        "check": ["check", model, "--target", "onnxruntime"],
        "shapes": ["shapes", model],
    }
    alarms = 0
    for label, words in commands.items():
        start = time.perf_counter()
        output, status, peak_mb = run_measured(
            [sys.executable, "-m", "onnxscope", *words, "--json"]
        )
        findings = _alarms(json.loads(output or "{}"))
        alarms += len(findings) or bool(status)
        figures = f"{time.perf_counter() - start:6.1f} s{peak_mb:7,.0f} MB"
        print(f"{name:17}{label:20}{figures}  exit {status}, {len(findings)} findings", flush=True)
        for finding in findings:
            print(f"    {finding['severity']} {finding['kind']}: {finding['message']}", flush=True)
    return alarms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RECIPES)}")
    parser.add_argument(
        "--optimum-python", default=sys.executable, help="the Python that has optimum-onnx"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in RECIPES]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(RECIPES)}")
    alarms = sum(count_alarms(n, arguments.optimum_python) for n in arguments.names or RECIPES)
    print(f"{alarms} false alarms")
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
