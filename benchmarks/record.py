"""What recording adds to a program's calls of MiniLM, each with new tokens.

Short stretches with and without a recording take turns on one session, so that noise hits both.
The session has one thread, and the figures are CPU time, which other programs disturb least.
"""

import argparse
import statistics
import time
from contextlib import nullcontext

import numpy as np
import onnxruntime

import onnxscope
from benchmarks.models import model_path
from tests.support.downloads import minilm_inputs

SIZES = ((1, 16), (1, 128))
CALLS_IN_A_STRETCH = 5


def seconds(session, samples, context) -> float:
    with context:
        start = time.process_time()
        for feeds in samples:
            session.run(None, feeds)
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    arguments = parser.parse_args()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path("minilm"), settings)
    random = np.random.default_rng(0)
    for batch, length in SIZES:
        recording, pairs = onnxscope.record(), []
        for repeat in range(arguments.repeats + 1):
            samples = [minilm_inputs(random, batch, length) for _ in range(CALLS_IN_A_STRETCH)]
            order = [nullcontext(), recording][:: -1 if repeat % 2 else 1]
            taken = {context is recording: seconds(session, samples, context) for context in order}
            pairs.append((taken[False], taken[True]))
        plain = statistics.median(plain for plain, _ in pairs[1:]) / CALLS_IN_A_STRETCH
        ratio = statistics.median(recorded / plain for plain, recorded in pairs[1:])
        print(f"batch {batch}, {length:3} tokens: {plain * 1e3:6.1f} ms a call, {ratio:.3f}x")


if __name__ == "__main__":
    main()
