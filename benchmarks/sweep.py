"""Sweeping healthy samples, against a plain onnxruntime loop over the same ones.

python -m benchmarks.sweep [--seconds 3] [--repeats 5]

Both sides load the model and open their session inside the timing, and take turns.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

import onnxscope
from benchmarks.models import inputs_path, model_path

MODELS = ("minilm", "minilm_int8", "swin", "gpt2", "lstm")
Samples = Sequence[dict[str, Any]]


def plain(model: Path, samples: Samples, threads: int) -> None:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    session = ort.InferenceSession(model, settings, ["CPUExecutionProvider"])
    for feeds in samples:
        session.run(None, feeds)


def swept(model: Path, samples: Samples, threads: int, *, isolate: bool = False) -> None:
    results = onnxscope.sweep(model, samples, threads=threads, isolate=isolate, progress=False)
    assert results.ok and results.total == len(samples), results


def isolated(model: Path, samples: Samples, threads: int) -> None:
    swept(model, samples, threads, isolate=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--seconds", type=float, default=3, help="the length of one plain loop")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=0, help="default: onnxruntime's")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; no isolation")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    ways = (plain, swept) if options.cpu_time else (plain, swept, isolated)

    def seconds(way: Callable[[Path, Samples, int], None], model: Path, samples: Samples) -> float:
        start = clock()
        way(model, samples, options.threads)
        return clock() - start

    print(f"{'':12}{'samples':>9}{'plain, each':>14}{'sweep':>9}{'isolated':>10}")
    for name in options.models:
        model, feeds = model_path(name), dict(np.load(inputs_path(name)))
        warm = [seconds(way, model, [feeds]) for way in (*ways, plain)][-1]
        each = max(seconds(plain, model, [feeds] * 201) - warm, 1e-3) / 200
        samples = [feeds] * max(int(options.seconds / each), 10)
        rounds = [[seconds(way, model, samples) for way in ways] for _ in range(options.repeats)]
        base = statistics.median(taken[0] for taken in rounds) / len(samples)
        ratios = (statistics.median(t[at] / t[0] for t in rounds) for at in range(1, len(ways)))
        cells = "".join(f"{ratio:8.2f}x " for ratio in ratios)
        print(f"{name:12}{len(samples):9,}{base * 1e3:11.3f} ms{cells}", flush=True)


if __name__ == "__main__":
    main()
