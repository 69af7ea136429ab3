"""Runs an ONNX model in onnxruntime-web, as WebAssembly under Node.js. It needs only numpy.

Usage: python run_onnxruntime_web.py MODEL INPUTS.npz OUTPUTS.npz. The outputs are written in the
model's order. With no arguments it prints the version. Node looks for the package in ./node_modules,
in the folders above, and in NODE_PATH.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# Tensors travel as raw files, which a JSON list describes. Text travels in that list.
SCRIPT = """
const fs = require("fs"), ort = require("onnxruntime-web");
const [model, folder] = process.argv.slice(1);
const arrays = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
async function main() {
  if (!model) return console.log(ort.env.versions.web);
  ort.env.wasm.numThreads = 1;
  const feeds = {};
  JSON.parse(fs.readFileSync(`${folder}/in.json`)).forEach(([name, type, dims, text], at) => {
    const data = text ?? new arrays[type](new Uint8Array(fs.readFileSync(`${folder}/in${at}`)).buffer);
    feeds[name] = new ort.Tensor(type, data, dims);
  });
  const session = await ort.InferenceSession.create(fs.readFileSync(model));
  const results = await session.run(feeds);
  const listed = session.outputNames.map((name, at) => {
    const { type, dims, data } = results[name];
    if (type === "string") return [type, dims, data];
    fs.writeFileSync(`${folder}/out${at}`, data);
    return [type, dims, null];
  });
  fs.writeFileSync(`${folder}/out.json`, JSON.stringify(listed));
}
main().then(() => process.exit(0), (error) => { console.error(String(error)); process.exit(1); });
"""


def node(*arguments: str) -> None:
    # The optimizing compiler would spend seconds on a module that runs only once.
    status = subprocess.call(["node", "--liftoff-only", "-e", SCRIPT, *arguments])
    if status:
        sys.exit(status if status > 0 else 128 - status)


def main(model: str, inputs: str, outputs: str) -> None:
    with tempfile.TemporaryDirectory(dir=Path(outputs).parent) as folder:
        listed, results = [], []
        for at, (name, value) in enumerate(np.load(inputs).items()):
            text = value.ravel().tolist() if value.dtype.kind == "U" else None
            listed.append([name, value.dtype.name if text is None else "string", value.shape, text])
            value.tofile(Path(folder, f"in{at}"))
        Path(folder, "in.json").write_text(json.dumps(listed))
        node(str(Path(model).absolute()), folder)
        for at, (dtype, dims, text) in enumerate(json.loads(Path(folder, "out.json").read_bytes())):
            flat = np.fromfile(Path(folder, f"out{at}"), dtype) if text is None else np.array(text)
            results.append(flat.reshape(dims))
    np.savez(outputs, *results)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else node()
