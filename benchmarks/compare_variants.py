"""One comparison of two models, in a process of its own. The peer's Python runs this file too.

python compare_variants.py VARIANT MODEL REFERENCE INPUTS
"""

import json
import sys
import time


def onnxscope_variant(model, reference, inputs, **options):
    import onnxscope

    diff = onnxscope.compare(model, reference, inputs, **options)
    assert diff.first_divergence is not None
    return diff.compared


def polygraphy(model, reference, inputs):
    import numpy as np
    from polygraphy import constants
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator
    from polygraphy.logger import G_LOGGER

    np.seterr(all="ignore")
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    marked = (
        ModifyOutputs(OnnxFromPath(p), outputs=constants.MARK_ALL) for p in (model, reference)
    )
    runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(loader))) for loader in marked]
    results = Comparator.run(runners, data_loader=[dict(np.load(inputs))])
    accuracy = Comparator.compare_accuracy(results)
    assert not bool(accuracy)
    ours, theirs = (iterations[0] for _, iterations in results)
    return sum(name in theirs for name in ours)


VARIANTS = {
    "polygraphy": polygraphy,
    "metrics": lambda *paths: onnxscope_variant(*paths, blame=False),
    "blame": onnxscope_variant,
    "effects": lambda *paths: onnxscope_variant(*paths, effects=True),
    "budget": lambda *paths: onnxscope_variant(*paths, memory="256MB"),
    "unbounded": lambda *paths: onnxscope_variant(*paths, memory="100GB"),
}

if __name__ == "__main__":
    start = time.perf_counter()  # Imports count: the figure is for the whole process.
    compared = VARIANTS[sys.argv[1]](*sys.argv[2:])
    times = {"seconds": time.perf_counter() - start, "cpu": time.process_time()}
    print(json.dumps({**times, "compared": compared}))
