"""Imports one model with tract, runs it, and prints how far it got.

It needs a process of its own, since a Rust panic can abort Python.
"""

import sys

import numpy as np
import tract


def main(model_path: str, inputs_path: str) -> None:
    feeds = np.load(inputs_path)
    print("load", flush=True)
    model = tract.onnx().load(model_path)
    names = [model.input_name(at) for at in range(model.input_count())]
    print("import", flush=True)
    runnable = model.into_model().into_runnable()
    print("run", flush=True)
    runnable.run([feeds[name] for name in names])
    print("ran", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
