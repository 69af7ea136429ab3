"""What a diagnosis costs on full-size MiniLM, against capturing inputs of the same size.

python -m benchmarks.diagnosis
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import onnxscope
from benchmarks.models import model_path
from tests.support.downloads import minilm_inputs


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    model, rng = model_path("minilm"), np.random.default_rng(0)
    small, large = minilm_inputs(rng, 2, 13), minilm_inputs(rng, 8, 256)

    def with_bad_id(feeds: dict) -> dict:
        ids = feeds["input_ids"].copy()
        ids[1, 5] = 40_000
        return {**feeds, "input_ids": ids}

    # A run that fails in its first nodes captures next to nothing, so the base is one that passes.
    cases = {
        "healthy, 2 x 13": (small, small),
        "healthy, 8 x 256": (large, large),
        "id 40,000, 2 x 13": (with_bad_id(small), small),
        "id 40,000, 8 x 256": (with_bad_id(large), large),
        "600 tokens, against 512": (minilm_inputs(rng, 1, 600), minilm_inputs(rng, 1, 512)),
    }
    print(f"{'':26}{'diagnose':>10}{'capture':>10}{'ratio':>8}{'failing capture':>18}")
    for name, (fed, passing) in cases.items():
        jobs = [
            partial(onnxscope.diagnose, model, fed),
            *(partial(onnxscope.run, model, f) for f in (passing, fed)),
        ]
        rounds = [[seconds(job) for job in jobs] for _ in range(repeats + 1)][1:]
        whole, capture, own = map(statistics.median, zip(*rounds, strict=True))
        failing = "" if fed is passing else f"{own:.2f} s"
        print(f"{name:26}{whole:8.2f} s{capture:8.2f} s{whole / capture:7.2f}x{failing:>18}")


if __name__ == "__main__":
    main()
