"""Runs an ONNX model in tract. It needs only numpy and tract.

Usage: python run_tract.py MODEL INPUTS.npz OUTPUTS.npz. The outputs are written in the model's
order. With no arguments it prints the version.
"""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import tract


def main(model: str, inputs: str, outputs: str) -> None:
    loaded, feeds = tract.onnx().load(model), np.load(inputs)
    given = [feeds[loaded.input_name(at)] for at in range(loaded.input_count())]
    count = loaded.output_count()
    results = loaded.into_model().into_runnable().run(given)
    np.savez(outputs, *(to_numpy(results[at]) for at in range(count)))


def to_numpy(tensor: Any) -> Any:
    """tract keeps sizes in a type of its own. One that is still a symbol cannot be handed over."""
    with suppress(tract.TractError):
        return tensor.to_numpy()
    with suppress(tract.TractError):
        return tensor.convert_to(tract.DatumType.I64).to_numpy()
    return np.array(None)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else print(tract.version())
