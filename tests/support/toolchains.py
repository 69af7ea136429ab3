"""Real converters, called as their users call them. The tests and the benchmarks share these."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort


def optimized_bert(model, heads, width):
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(model, "bert", num_heads=heads, hidden_size=width)
    fused.topological_sort()
    return fused.model


def in_float16(model):
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapper = OnnxModel(model)
    wrapper.convert_float_to_float16(keep_io_types=True)
    wrapper.topological_sort()
    return wrapper.model


def in_four_bit_qdq(model):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.version_converter.convert_version(model, 21)
    model.ir_version = 10
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, quant_format=QuantFormat.QDQ
    )
    quantizer.process()
    quantizer.model.topological_sort()
    return quantizer.model.model


def in_static_qdq(model, feeds):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        samples = iter([feeds])

        def get_next(self):
            return next(self.samples, None)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        quantize_static(path, path, Reader())
        return onnx.load(path)


def table_pipeline():
    """A forest on columns of numbers with gaps and of words, and its inputs."""
    import pandas as pd
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rng = np.random.default_rng(0)
    age = rng.normal(40, 12, (200, 1)).astype(np.float32)
    labels = np.where(age[:, 0] + rng.normal(0, 5, 200) > 40, "yes", "no")
    age[::7] = np.nan
    columns = {
        "age": age,
        "income": rng.lognormal(10, 1, (200, 1)).astype(np.float32),
        "city": rng.choice(["Lyon", "Oslo", "Pune"], (200, 1)).astype(object),
        "plan": rng.choice(["free", "paid"], (200, 1)).astype(object),
    }
    frame = pd.DataFrame({name: column[:, 0] for name, column in columns.items()})
    frame = frame.astype({"city": object, "plan": object})
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(), ["city", "plan"]),
    )
    pipeline = make_pipeline(prepare, RandomForestClassifier(20, random_state=0))
    return to_onnx(pipeline.fit(frame, labels), frame[:1]), columns


def text_pipeline():
    """A linear classifier on TF-IDF, and its inputs."""
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    texts = np.array(["a fine film", "a dull film", "fine acting", "dull and long"], object)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, [1, 0, 1, 0])
    types, options = [("text", StringTensorType([None]))], {TfidfVectorizer: {"locale": "C"}}
    return to_onnx(pipeline, initial_types=types, options=options), {"text": texts}


def decoding_steps(path, head_size=64):
    """A prompt of four tokens and the step after it, as a plain onnxruntime loop feeds them."""
    session = ort.InferenceSession(path)
    shapes = {given.name: given.shape for given in session.get_inputs()}
    first = {
        "input_ids": np.array([[46, 32, 31, 25]]),
        "attention_mask": np.ones((1, 4), np.int64),
        "position_ids": np.arange(4)[None],
        "encoder_attention_mask": np.ones((1, 20), np.int64),
        "use_cache_branch": np.array([False]),
    }
    for name, shape in shapes.items():
        if name.startswith("past_key_values"):
            first[name] = np.zeros((1, shape[1], 0, head_size), np.float32)
        elif name == "encoder_hidden_states":
            first[name] = np.random.default_rng(0).normal(size=(1, 20, shape[2])).astype("f")
    first = {name: first[name] for name in shapes}
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, first), strict=True))
    second = first | {n.replace("present", "past_key_values"): v for n, v in outputs.items()}
    second |= {
        "input_ids": outputs["logits"][:, -1:].argmax(-1),
        "attention_mask": np.ones((1, 5), np.int64),
        "position_ids": np.array([[4]]),
        "use_cache_branch": np.array([True]),
    }
    return {"first step": first, "cached step": {name: second[name] for name in shapes}}
