"""int8 MiniLM, restored to 23 dB: the time, the size, and the gain on inputs that it has not seen.

python -m benchmarks.fix

The yardstick is what users do without it: quantize again with one node left out, and run that.
Ranking the nodes that way takes one such round for each quantized node.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks.measuring import Figures, medians
from benchmarks.models import inputs_path, model_path

TARGET_DB = 23


def snr_db(path: Path, which: str) -> float:
    feeds = dict(np.load(inputs_path("minilm", which)))
    got, expected = (
        ort.InferenceSession(model).run(None, feeds)[0] for model in (path, model_path("minilm"))
    )
    return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(got - expected)))


def restore(output: Path) -> Figures:
    import onnxscope

    narrow, full = model_path("minilm_int8"), model_path("minilm")
    mixed = onnxscope.fix(narrow, inputs_path("minilm"), reference=full, snr=TARGET_DB)
    mixed.save(output)
    quantized = sum(
        node.op_type in ("MatMulInteger", "DequantizeLinear") for node in mixed.original.nodes
    )
    return {"restored": len(mixed.nodes), "quantized": quantized}


def requantize(output: Path) -> Figures:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    model, path = onnx.load(model_path("minilm")), output.with_suffix(".again.onnx")
    left_out = next(node.name for node in model.graph.node if node.op_type == "MatMul")
    quantize_dynamic(model, path, nodes_to_exclude=[left_out])
    ort.InferenceSession(path).run(None, dict(np.load(inputs_path("minilm"))))
    return {}


VARIANTS = {"restore": restore, "requantize": requantize}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--variant", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.variant:
        start = time.perf_counter(), time.process_time()
        figures = VARIANTS[options.variant[0]](Path(options.variant[1]))
        times = {"seconds": time.perf_counter() - start[0], "cpu": time.process_time() - start[1]}
        print(json.dumps(figures | times))
        return
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "mixed.onnx")
        command = [sys.executable, "-m", "benchmarks.fix", "--variant"]
        rows = medians({name: [*command, name, output] for name in VARIANTS}, options.repeats)
        ours, round_ = rows["restore"], rows["requantize"]
        share = output.stat().st_size / model_path("minilm").stat().st_size
        print(
            f"Restored {ours['restored']:.0f} of {ours['quantized']:.0f} nodes, at {share:.2f}x of fp32"
        )
        for which, label in (("inputs", "the inputs it was given"), ("inputs2", "other inputs")):
            before, after = snr_db(model_path("minilm_int8"), which), snr_db(output, which)
            print(f"On {label}: {before:.1f} to {after:.1f} dB, a gain of {after - before:.1f}")
    print(f"fix: {ours['seconds']:.1f} s, {ours['cpu']:.1f} s of CPU, {ours['peak_mb']:.0f} MB")
    print(
        f"One round of quantizing again: {round_['seconds']:.1f} s. The whole of fix takes "
        f"{ours['seconds'] / round_['seconds']:.1f} such rounds; "
        f"ranking by them takes {ours['quantized']:.0f}"
    )


if __name__ == "__main__":
    main()
