"""Shape inference, against onnxruntime's symbolic_shape_infer with `auto_merge=True`.

python -m benchmarks.shapes [--repeats N] [MODEL ...]

Loading is left out for both. Ours includes limits, causes and the check of declarations.
The peer ships with onnxruntime, and needs sympy. Times are CPU times, in turns.
"""

import argparse
import gc
import logging
import statistics
import time
from collections.abc import Callable
from functools import partial

import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import onnxscope
from benchmarks.models import model_path


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["llama80", "swin", "piper"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # The peer warns of each guess that it makes.
    infer_shapes = onnxscope.infer_shapes  # Import it before any timing.
    print(f"{'':10}{'onnxscope':>12}{'peer':>12}{'ratio':>8}")
    for name in options.models:
        ours, theirs = [], []
        for _ in range(options.repeats):
            graph, model = onnxscope.load(model_path(name)), onnx.load(model_path(name))
            ours.append(seconds(partial(infer_shapes, graph)))
            peer = partial(SymbolicShapeInference.infer_shapes, model, auto_merge=True)
            theirs.append(seconds(peer))
        mine, peers = statistics.median(ours), statistics.median(theirs)
        print(f"{name:10}{mine:>10.3f} s{peers:>10.3f} s{mine / peers:>7.2f}x", flush=True)


if __name__ == "__main__":
    main()
