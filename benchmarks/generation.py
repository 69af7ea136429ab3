"""Checking 32 steps of SmolLM2-135M, against a plain onnxruntime loop that makes the same tokens.

python -m benchmarks.generation [MODEL ...] [--repeats 5]

Both sides load the model and open their session inside the timing, and take turns.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

import onnxscope
from benchmarks.healthy import built

PROMPT = [504, 3575, 282, 4649, 314]  # "The capital of France is"
STEPS, HEADS, HEAD_SIZE = 32, 3, 64


def plain(model: Path) -> tuple[list[int], float]:
    """The tokens, and the seconds that opening the session took."""
    start = time.perf_counter()
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    opening = time.perf_counter() - start
    names = [output.name.replace("present", "past_key_values") for output in session.get_outputs()]
    pasts = dict.fromkeys(names[1:], np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32))
    tokens, new = list(PROMPT), PROMPT
    for _ in range(STEPS):
        mask = np.ones((1, len(tokens)), np.int64)
        feeds = {"input_ids": np.array([new]), "attention_mask": mask, **pasts}
        logits, *presents = session.run(None, feeds)
        pasts, new = dict(zip(pasts, presents, strict=True)), [int(logits[0, -1].argmax())]
        tokens += new
    return tokens[len(PROMPT) :], opening


def measure(model: Path) -> tuple[float, float, float]:
    start = time.perf_counter()
    tokens, opening = plain(model)
    middle = time.perf_counter()
    made = onnxscope.generate(model, PROMPT, STEPS, progress=False)
    end = time.perf_counter()
    assert made.tokens == tokens and not made.findings and made.run is None, made
    return middle - start, opening, end - middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: fp32 and int4, built once")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    names = "smollm2_fp32", "smollm2_int4"
    print(f"{'':14}{'plain':>8}{'opening':>10}{'generate':>10}{'ratio':>8}")
    for model in options.models or [built(name, sys.executable)[0] for name in names]:
        rounds = [measure(model) for _ in range(options.repeats + 1)][1:]
        base, opening, ours = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(taken[2] / taken[0] for taken in rounds)
        print(f"{model.parent.name:14}{base:7.2f}s{opening:9.2f}s{ours:9.2f}s{ratio:7.2f}x")


if __name__ == "__main__":
    main()
