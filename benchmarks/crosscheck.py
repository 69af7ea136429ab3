"""How many calls of a runtime `crosscheck` needs, beside `polygraphy debug reduce`.

    python -m benchmarks.crosscheck --peer-python PEER   # PEER also needs onnx-graphsurgeon
    python -m benchmarks.crosscheck --provider           # `diagnose` on a provider that compiles

Both tools are given the same program, which refuses a planted fault and names no node.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import onnxscope
from benchmarks.models import inputs_path, model_path
from tests.crosschecks.models import X, tower
from tests.support import runtimes

# It loads only the protobuf's classes, which takes a tenth of the time that all of onnx does.
IMPORTER = """import sys
sys.path.append(sys.argv.pop(1))
from onnx_ml_pb2 import ModelProto
print(file=open(sys.argv[1], "a"))
graph = ModelProto.FromString(open(sys.argv[3], "rb").read()).graph
hidden = {n.output[0]: n.op_type for n in graph.node}
for output in graph.output:
    hidden.pop(output.name, None)
found = {n.op_type for n in graph.node}
found |= {f"{hidden.get(name)}+{n.op_type}" for n in graph.node for name in n.input}
sys.exit("import failed" if found & set(sys.argv[2].split(",")) else 0)
"""
GATHER, PAIR = "OUT = Gather<axis=1>(IN, picks)", "e = Erf(IN) OUT = Sigmoid(e)"


def cases():
    yield "one Gather in 1,000 nodes", tower(250, at171=GATHER), X, "Gather"
    yield "a fused pair in 1,000 nodes", tower(250, at90=PAIR), X, "Erf+Sigmoid"
    yield "both", tower(250, at90=PAIR, at171=GATHER), X, "Gather,Erf+Sigmoid"


def minilm_inputs():
    return dict(np.load(inputs_path("minilm")))


def ours(model, feeds, program):
    result = onnxscope.crosscheck(model, feeds, command=[*program, "{model}"])
    return [1 + len(finding.related) for finding in result.findings]


def polygraphy(python, model, feeds, program):
    shapes = [f"{name}:{list(value.shape)}".replace(" ", "") for name, value in feeds.items()]
    reduced = model.with_name("reduced.onnx")
    tool = [python, Path(python).with_name("polygraphy"), "debug", "reduce", model, "-o", reduced]
    data = ["--model-input-shapes", *shapes, "--val-range", "[0,1]"]
    check = ["--check", *program, "polygraphy_debug.onnx"]
    done = subprocess.run([*tool, *data, *check], cwd=model.parent, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.strip().splitlines()[-1]
    return [sum(node.op_type != "Constant" for node in onnx.load(reduced).graph.node)]


def beside_polygraphy(python):
    for name, proto, feeds, faults in cases():
        for tool in ("onnxscope", "polygraphy"):
            with tempfile.TemporaryDirectory() as folder:
                model, log = Path(folder, "model.onnx"), Path(folder, "calls")
                onnx.save(proto, model)
                Path(folder, "importer.py").write_text(IMPORTER)
                importer = [sys.executable, str(Path(folder, "importer.py")), onnx.__path__[0]]
                program = [*importer, str(log), faults]
                arguments = model, feeds, program
                sizes = ours(*arguments) if tool == "onnxscope" else polygraphy(python, *arguments)
                calls = len(log.read_text()) if log.exists() else 0
            print(f"{name:28} {tool:11} {calls:3} calls; nodes in each result: {sizes}", flush=True)


def on_a_provider():
    folder = runtimes.environment_with(runtimes.OPENVINO_PLUGIN)
    (library,) = folder.glob("lib/*/site-packages/*/libonnxruntime_providers_openvino_plugin.so")
    ort.register_execution_provider_library("openvino", str(library))
    model, feeds = model_path("minilm"), minilm_inputs()

    def plain():
        options = ort.SessionOptions()
        devices = [d for d in ort.get_ep_devices() if d.ep_name == "OpenVINOExecutionProvider"]
        options.add_provider_for_devices(devices[:1], {})
        ort.InferenceSession(model, options).run(None, feeds)

    jobs = {
        "a plain session": plain,
        "diagnose": lambda: onnxscope.diagnose(model, feeds, providers="openvino"),
        "diagnose of a Run on it": lambda: onnxscope.diagnose(
            onnxscope.run(model, feeds, providers="openvino")
        ),
    }
    seconds = {name: [] for name in jobs}
    for _ in range(3):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    base = statistics.median(seconds["a plain session"])
    for name, taken in seconds.items():
        print(
            f"{name:24} {statistics.median(taken):5.1f} s  {statistics.median(taken) / base:.1f}x"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--provider", action="store_true")
    arguments = parser.parse_args()
    on_a_provider() if arguments.provider else beside_polygraphy(arguments.peer_python)


if __name__ == "__main__":
    main()
