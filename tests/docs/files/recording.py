"""The program of docs/recording.md, and its model."""

import onnx

from tests.support.programs import decoder

PROGRAM = """import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("decoder.onnx")
names = [given.name for given in session.get_inputs()]
tokens, past = [3, 9, 27], [np.zeros((1, 1, 0, 8), np.float32)] * 4
new = tokens
for _ in range(6):
    values = [np.array([new]), np.ones((1, len(tokens)), int), np.arange(len(new))[None], *past]
    feeds = dict(zip(names, values))
    logits, *past = session.run(None, feeds)
    new = [logits[0, -1].argmax()]
    tokens = tokens + new
"""


def write(folder):
    onnx.save(decoder(), folder / "decoder.onnx")
    (folder / "app.py").write_text(PROGRAM)
