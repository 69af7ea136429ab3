"""Sweeping a quantized model against its original, against a plain loop over both models.

python -m benchmarks.sweep_reference [minilm resnet18] [--samples 1000] [--repeats 3]

Every sample departs from the reference, so the sweep's time includes diagnosing an example.
Both sides open their sessions inside the timing, and take turns. The time is the CPU's.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

import onnxscope
from benchmarks.models import inputs_path, model_path
from benchmarks.sweep import Samples


def plain(model: Path, reference: Path, samples: Samples) -> None:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    sessions = [ort.InferenceSession(path, settings) for path in (model, reference)]
    for feeds in samples:
        for session in sessions:
            session.run(None, feeds)


def swept(model: Path, reference: Path, samples: Samples) -> None:
    results = onnxscope.sweep(model, samples, reference=reference, threads=1, progress=False)
    assert results.total == len(samples) and results.accuracy and results.groups, results


def seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["minilm", "resnet18"])
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{'':12}{'samples':>9}{'plain':>10}{'sweep':>9}{'one sample':>12}")
    for name in options.models:
        paths, feeds = (
            (model_path(f"{name}_int8"), model_path(name)),
            dict(np.load(inputs_path(name))),
        )
        one = seconds(partial(swept, *paths, [feeds]))
        works = [partial(way, *paths, [feeds] * options.samples) for way in (plain, swept)]
        rounds = [[seconds(work) for work in works] for _ in range(options.repeats)]
        base = statistics.median(taken[0] for taken in rounds)
        ratio = statistics.median(ours / theirs for theirs, ours in rounds)
        print(f"{name:12}{options.samples:9,}{base:8.1f} s{ratio:8.2f}x{one:10.1f} s", flush=True)


if __name__ == "__main__":
    main()
