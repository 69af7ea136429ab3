"""One way to capture a model's tensors, timed without its imports. `capture.py` runs these.

python capture_variants.py VARIANT MODEL INPUTS [MEMORY]
"""

import json
import random
import statistics
import sys
import time

import numpy as np
import onnx
import onnxruntime as ort


def session(model: str | bytes, *, optimize: bool = False) -> ort.InferenceSession:
    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    if not optimize:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, settings, ["CPUExecutionProvider"])


def plain(path: str, feeds: dict) -> dict:
    start = time.perf_counter()
    session(path).run(None, feeds)
    return {"run": time.perf_counter() - start}


def exposed(path: str, feeds: dict) -> dict:
    start = time.perf_counter()
    model = onnx.load(path)
    listed = {"", *(output.name for output in model.graph.output)}
    for name in [name for node in model.graph.node for name in node.output if name not in listed]:
        model.graph.output.add(name=name)
    values = session(model.SerializeToString()).run(None, feeds)
    return {"run": time.perf_counter() - start, "tensors": len(values)}


def polygraphy(path: str, feeds: dict) -> dict:
    from polygraphy.backend.onnx import modify_outputs, onnx_from_path
    from polygraphy.backend.onnxrt import OnnxrtRunner
    from polygraphy.constants import MARK_ALL

    start = time.perf_counter()
    model = modify_outputs(onnx_from_path(path), outputs=MARK_ALL)
    with OnnxrtRunner(session(model.SerializeToString(), optimize=True)) as runner:
        values = runner.infer(feeds)
        return {"run": time.perf_counter() - start, "tensors": len(values)}


def onnxscope(path: str, feeds: dict, memory: str | None = None) -> dict:
    from onnxscope import run

    start = time.perf_counter()
    captured = run(path, feeds, memory=memory)
    returned = time.perf_counter()
    assert captured.failure is None
    for name in captured:
        captured[name]
    return {"run": returned - start, "read": time.perf_counter() - start}


def clicks(path: str, feeds: dict, memory: str | None = None) -> dict:
    """Reads in random order, of tensors large enough not to be always kept."""
    from onnxscope import run

    captured = run(path, feeds, memory=memory)
    large = [name for name in captured if np.prod(captured.type(name).shape) > 10_000]
    seconds = []
    for name in random.Random(0).sample(large, 40):
        start = time.perf_counter()
        captured[name]
        seconds.append(time.perf_counter() - start)
    return {"median": statistics.median(seconds), "worst": max(seconds)}


if __name__ == "__main__":
    variant, model, inputs, *rest = sys.argv[1:]
    variants = {f.__name__: f for f in (plain, exposed, polygraphy, onnxscope, clicks)}
    print(json.dumps(variants[variant](model, dict(np.load(inputs)), *rest)))
