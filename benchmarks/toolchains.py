"""Models that work, as their real toolchains write them, each with inputs as a user would feed.

python -m benchmarks.toolchains NAME FOLDER [--optimum-python PYTHON]
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.models import inputs_path, model_path

Feeds = dict[str, np.ndarray]
_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Recipe:
    """`build(folder, optimum's Python)` writes `filename`. `steps(model)` gives sets of inputs."""

    build: Callable[[Path, str], object]
    steps: Callable[[Path], dict[str, Feeds]]
    filename: str = "model.onnx"


def _optimum(repository: str, task: str, folder: Path, python: str) -> None:
    export = [python, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
    subprocess.run([*export, "--model", repository, "--task", task, folder], check=True)


def _genai(precision: str, folder: Path, python: str) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", _SMOLLM2]
    options = ["-p", precision, "-e", "cpu", "-o", folder, "-c", folder.parent / "genai_downloads"]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)


def _optimized_bert(folder: Path, python: str) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(model_path("minilm")), "bert", num_heads=12, hidden_size=384)
    fused.save_model_to_file(str(folder / "model.onnx"))


def _float16_bert(folder: Path, python: str) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(model_path("minilm")))
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(folder / "model.onnx"))


def _four_bit_bert(folder: Path, python: str) -> None:
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.version_converter.convert_version(onnx.load(model_path("minilm")), 21)
    model.ir_version = 10
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, quant_format=QuantFormat.QDQ
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))


def _linked(name: str) -> Recipe:
    """A model that the other benchmarks use too."""
    return Recipe(
        lambda folder, _: (folder / "model.onnx").symlink_to(model_path(name)),
        partial(_saved_inputs, name),
    )


def _saved_inputs(name: str, model: Path) -> dict[str, Feeds]:
    return {"inputs": dict(np.load(inputs_path(name)))}


def _table() -> tuple[Feeds, np.ndarray]:
    """Columns of numbers with gaps, of counts and of words, and a label for each row."""
    rng = np.random.default_rng(0)
    age = rng.normal(40, 12, (200, 1)).astype(np.float32)
    labels = np.where(age[:, 0] + rng.normal(0, 5, 200) > 40, "yes", "no")
    age[::7] = np.nan
    income = rng.lognormal(10, 1, (200, 1)).astype(np.float32)
    city = rng.choice(["Lyon", "Oslo", "Pune"], (200, 1)).astype(object)
    return {"age": age, "income": income, "city": city}, labels


def _table_pipeline(folder: Path, python: str) -> None:
    import pandas as pd
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    columns, labels = _table()
    frame = pd.DataFrame({name: column[:, 0] for name, column in columns.items()})
    frame["city"] = frame["city"].astype(object)
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(), ["city"]),
    )
    pipeline = make_pipeline(prepare, RandomForestClassifier(20, random_state=0))
    onnx.save(to_onnx(pipeline.fit(frame, labels), frame[:1]), folder / "model.onnx")


_SENTENCES = np.array(["a fine film", "a dull film", "fine acting", "dull and long"], object)


def _text_pipeline(folder: Path, python: str) -> None:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(_SENTENCES, [1, 0, 1, 0])
    model = to_onnx(
        pipeline,
        initial_types=[("text", StringTensorType([None]))],
        options={TfidfVectorizer: {"locale": "C"}},
    )
    onnx.save(model, folder / "model.onnx")


def _decoding_steps(model: Path) -> dict[str, Feeds]:
    """A prompt of four tokens and the step after it, as a plain onnxruntime loop feeds them."""
    import onnxruntime as ort

    session = ort.InferenceSession(model)
    shapes = {given.name: given.shape for given in session.get_inputs()}
    first: Feeds = {
        "input_ids": np.array([[464, 3290, 318, 257]]),
        "attention_mask": np.ones((1, 4), np.int64),
        "position_ids": np.arange(4)[None],
        "encoder_attention_mask": np.ones((1, 20), np.int64),
        "use_cache_branch": np.array([False]),
    }
    for name, shape in shapes.items():
        if name.startswith("past_key_values"):  # All of these models have heads of size 64.
            first[name] = np.zeros((1, shape[1], 0, 64), np.float32)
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


def _spectrogram(model: Path) -> dict[str, Feeds]:
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000))
    return {"inputs": {"input_features": features.astype(np.float32)}}


_MERGED = "decoder_model_merged.onnx"
_whisper = partial(_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past")
_t5 = partial(_optimum, "google-t5/t5-small", "text2text-generation-with-past")
_gpt2 = partial(_optimum, "distilbert/distilgpt2", "text-generation-with-past")
_sentences = partial(_saved_inputs, "minilm")
# The part of a name before a dot is its folder, so one export can give several models.
RECIPES = {
    "whisper.decoder": Recipe(_whisper, _decoding_steps, _MERGED),
    "whisper.encoder": Recipe(_whisper, _spectrogram, "encoder_model.onnx"),
    "t5.decoder": Recipe(_t5, _decoding_steps, _MERGED),
    "distilgpt2": Recipe(_gpt2, _decoding_steps),
    "smollm2_fp32": Recipe(partial(_genai, "fp32"), _decoding_steps),
    "smollm2_int4": Recipe(partial(_genai, "int4"), _decoding_steps),
    "bert_optimized": Recipe(_optimized_bert, _sentences),
    "bert_float16": Recipe(_float16_bert, _sentences),
    "bert_4bit_qdq": Recipe(_four_bit_bert, _sentences),
    "resnet18_qdq": _linked("resnet18_int8"),
    "kokoro": _linked("kokoro"),
    "sklearn_table": Recipe(_table_pipeline, lambda _: {"inputs": _table()[0]}),
    "sklearn_text": Recipe(_text_pipeline, lambda _: {"inputs": {"text": _SENTENCES.astype(str)}}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--optimum-python", default=sys.executable)
    arguments = parser.parse_args()
    recipe, folder = RECIPES[arguments.name], arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    if not (model := folder / recipe.filename).exists():
        recipe.build(folder, arguments.optimum_python)
    for step, feeds in recipe.steps(model).items():
        plain = {n: a.astype(str) if a.dtype.hasobject else a for n, a in feeds.items()}
        np.savez(folder / f"{arguments.name}.{step}.npz", **plain)


if __name__ == "__main__":
    main()
