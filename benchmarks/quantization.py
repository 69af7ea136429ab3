"""Blame on real quantized models, tested by experiment; and the size that `fix` needs.

python -m benchmarks.quantization [resnet18] [minilm] [minilm_effects] [calibration] [fix]

The experiment uses onnxruntime alone. It gives a blamed node its float weights back, or takes the
Q and DQ pair out, and measures the outputs. The control does the same for the nodes ranked last.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

import onnxscope
from benchmarks.models import inputs_path, model_path, resnet18_folder

TARGET_DB, TRIED = 30, 3


def first_output(model: onnx.ModelProto | Path, feeds: dict[str, np.ndarray]) -> np.ndarray:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    source = model if isinstance(model, Path) else model.SerializeToString()
    return ort.InferenceSession(source, options).run(None, feeds)[0]


def snr_db(value: np.ndarray, expected: np.ndarray) -> float:
    return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(value - expected)))


def spared(model: onnx.ModelProto, reference: onnx.ModelProto, blame) -> onnx.ModelProto:
    """The model with the reference's own node, or an Identity, in place of the blamed group."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    nodes = list(changed.graph.node)
    at = next(at for at, node in enumerate(nodes) if blame.tensor in node.output)
    blamed = next(node for node in nodes if node.name == blame.node)
    if blamed.op_type == "QuantizeLinear":
        zero_point = next(t for t in model.graph.initializer if t.name == blamed.input[2])
        is_relu = not onnx.numpy_helper.to_array(zero_point).any()  # It was folded into the range.
        new = helper.make_node("Relu" if is_relu else "Identity", blamed.input[:1], [blame.tensor])
    else:
        new = onnx.NodeProto()
        new.CopyFrom(next(n for n in reference.graph.node if n.name == blame.reference_node))
        new.name, new.output[0] = "spared", blame.tensor
        weights = {tensor.name: tensor for tensor in reference.graph.initializer}
        for position, name in enumerate(new.input):
            if name in weights:
                changed.graph.initializer.append(weights[name])
                new.input[position] = changed.graph.initializer[-1].name = f"float {name}"
            elif blamed.op_type == new.op_type:
                new.input[position] = blamed.input[position]
    changed.graph.node[at].CopyFrom(new)
    return changed


def confirm(name: str, feeds: list[dict[str, np.ndarray]], effects: bool | None = None) -> None:
    """Blame sees the first sample. The experiment is measured on all of them together."""
    paths = model_path(f"{name}_int8"), model_path(name)
    model, reference = map(onnx.load, paths)
    batch = {key: np.concatenate([sample[key] for sample in feeds]) for key in feeds[0]}
    expected = first_output(reference, batch)
    ranked = onnxscope.compare(*paths, feeds[0], effects=effects).blame
    print(f"\n{name}: {snr_db(first_output(model, batch), expected):.2f} dB as it is")
    for title, blames in (("worst", ranked[:TRIED]), ("last", ranked[-TRIED:])):
        for blame in blames:
            after = snr_db(first_output(spared(model, reference, blame), batch), expected)
            print(f"  {title:6}{after:6.2f} dB without {blame.op_type} {blame.node}", flush=True)


def photos() -> list[dict[str, np.ndarray]]:
    others = sorted((resnet18_folder() / "resnet18.photos").glob("*.npz"))
    paths = [inputs_path("resnet18"), *(path for path in others if path.stem != "coffee")]
    return [dict(np.load(path)) for path in paths]


def calibration() -> None:
    paths = model_path("resnet18_unnormalized"), model_path("resnet18"), inputs_path("resnet18")
    print(onnxscope.compare(*paths).findings[0])


def fix() -> None:
    narrow, full, feeds = model_path("resnet18_int8"), model_path("resnet18"), photos()
    mixed = onnxscope.fix(narrow, feeds[0], reference=full, snr=TARGET_DB)
    unseen = {"pixels": np.concatenate([sample["pixels"] for sample in feeds[1:]])}
    with tempfile.TemporaryDirectory() as folder:
        path, expected = mixed.save(Path(folder, "mixed.onnx")), first_output(full, unseen)
        before, after = (snr_db(first_output(p, unseen), expected) for p in (narrow, path))
        print(f"\n{mixed.summary}: {path.stat().st_size / 1e6:.1f} MB")
    print(f"On the other photos: {before:.1f} to {after:.1f} dB")


PARTS = {
    "resnet18": lambda: confirm("resnet18", photos()),
    "minilm": lambda: confirm("minilm", [dict(np.load(inputs_path("minilm")))]),
    "minilm_effects": lambda: confirm("minilm", [dict(np.load(inputs_path("minilm")))], True),
    "calibration": calibration,
    "fix": fix,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for part in parser.parse_args().parts:
        PARTS[part]()
