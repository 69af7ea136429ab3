"""The models that tests use: small real exports, and graphs written in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPORTS = sorted(path.stem for path in (FIXTURES / "models").glob("*.onnx"))
HEALTHY_EXPORTS = [name for name in EXPORTS if name != "bert_swapped_inputs"]
CASES = sorted(path.parent.name for path in (FIXTURES / "cases").glob("*/expected.json"))


def export_path(name):
    return FIXTURES / "models" / f"{name}.onnx"


def export_inputs(name, which="inputs"):
    """`which` is inputs, or for a dynamic model also inputs2 or inputs3."""
    return dict(np.load(FIXTURES / "models" / f"{name}.{which}.npz"))


def case_files(name):
    folder = FIXTURES / "cases" / name
    return folder / "model.onnx", folder / "inputs.npz"


def parse(text, *, opset=18, ir_version=10, domains=(), **initializers):
    """A model from `(float[N] x) => (float[N] y) { y = Relu(x) }`, and any functions after it."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    header = f"<ir_version: {ir_version}, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} graph {text}")
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def plain_run(model, feeds, *, expose=False, optimize=False):
    """What onnxruntime itself gives, by name: the outputs, or with `expose` every tensor."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    listed = {"", *(output.name for output in proto.graph.output)}
    for node in proto.graph.node if expose else ():
        proto.graph.output.extend(
            onnx.ValueInfoProto(name=n) for n in node.output if n not in listed
        )
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    if not optimize:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(proto.SerializeToString(), settings, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))
