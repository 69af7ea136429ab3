"""Runs an ONNX model in OpenVINO on the CPU. It needs only numpy and openvino.

Usage: python run_openvino.py MODEL INPUTS.npz OUTPUTS.npz. The outputs are written in the model's
order. With no arguments it prints the version.
"""

import sys

import numpy as np

# Importing OpenVINO's converter sends a usage event. Reading ONNX needs neither of these.
sys.modules["openvino_telemetry"] = sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

# By default some processors compute in bfloat16, and quantize what meets a quantized weight.
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def main(model: str, inputs: str, outputs: str) -> None:
    compiled, feeds = openvino.Core().compile_model(model, "CPU", EXACT), np.load(inputs)
    # It drops inputs that nothing reads, and gives a tensor every name that it had on the way.
    ports = enumerate(compiled.inputs)
    results = compiled({at: feeds[min(port.names & set(feeds))] for at, port in ports})
    np.savez(outputs, *(results[at] for at in range(len(compiled.outputs))))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else print(openvino.__version__.partition("-")[0])
