"""Audio as a model's input: a waveform, or the spectrogram that its feature extractor makes."""

import re
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import element_type, is_float, numpy_dtype
from onnxscope.graph.analysis import role_of
from onnxscope.inputs.extras import SetupError, library
from onnxscope.inputs.naming import Side
from onnxscope.inputs.preprocessing import CONFIG_FILE, PRESETS, find_config

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg")
_SIGNS = re.compile(rb"(RIFF|RF64)....WAVE|fLaC|OggS", re.DOTALL)
_WAVEFORM = re.compile("audio|wav|speech|signal|pcm|input_(values|features)|^(input|x)$", re.I)
_RATE = re.compile("^(sr|sampl(e|ing)_?rate)$", re.IGNORECASE)


def starts_as_audio(head: bytes) -> bool:
    return bool(_SIGNS.match(head))


def audio_feeds(file: BinaryIO, side: Side, name: str | None) -> dict[str, Any]:
    """The inputs for one recording. `name` is the input that the user chose, if any."""
    soundfile = library("soundfile")
    try:
        samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is damaged audio: {error.error_string}") from None
    if not samples.size:
        raise ValueError("it holds no sound")
    name = name or _audio_input(side)
    declared = side.declared(name)
    dims = (declared and declared.shape) or (None, None)
    given = side.request.preprocess
    path, config = find_config(side.graph, None if given in PRESETS else given)
    wanted = config.get("sampling_rate") or rate
    keeps_channels = len(dims) == 3 and dims[1] == samples.shape[1] > 1 and not config
    steps = ["mixed to mono"] if samples.shape[1] > 1 and not keeps_channels else []
    wave = samples.T if keeps_channels else samples.mean(axis=1)
    if wanted != rate:
        wave = _resampled(wave, rate, wanted)
        steps.append(f"resampled from {rate:,} to {wanted:,} Hz")
    elif "sampling_rate" not in config:
        steps.append(f"kept at its own {rate:,} Hz, since no {CONFIG_FILE} gives the model's rate")
    feeds: dict[str, Any] = {}
    if len(dims) < 3 or dims[1] == 1 or keeps_channels:
        if config.get("do_normalize"):
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
            steps.append("normalized to a mean of 0 and a variance of 1")
        if declared and declared.dtype == "int16":
            wave = (wave * 32768).round().clip(-32768, 32767)
        array = wave.reshape(*[1] * (len(dims) - wave.ndim), *wave.shape)
        for other in side.required:
            if role_of(other) == "mask":
                feeds[other] = np.ones(array.shape, _dtype(side, other))
            elif role_of(other) == "length" or _RATE.match(other):
                value, own = wanted if _RATE.match(other) else wave.shape[-1], side.declared(other)
                feeds[other] = np.full(
                    [1] * len((own and own.shape) or ()), value, _dtype(side, other)
                )
    elif path and "feature_extractor_type" in config:
        loader = library("transformers").AutoFeatureExtractor
        extractor = loader.from_pretrained(str(path), trust_remote_code=False)
        made = extractor(wave, sampling_rate=wanted, return_tensors="np")
        array = made[extractor.model_input_names[0]]
        feeds = {key: made[key].astype(_dtype(side, key)) for key in made if key in side.required}
        steps.append(f"turned into features by {type(extractor).__name__}")
        if wave.size > config.get("n_samples", wave.size):
            steps.append(f"cut to its first {config['n_samples'] / wanted:g} seconds")
    else:
        raise SetupError(
            f"{name!r} takes {declared}, which is no waveform, and no {CONFIG_FILE} beside the "
            "model says how to compute it. Name one with --preprocess, or save the features as .npy."
        )
    side.note(f"{name}: {', '.join(['read as audio', *steps])}.")
    return {**feeds, name: array.astype(_dtype(side, name))}


def _dtype(side: Side, name: str) -> Any:
    declared = side.declared(name)
    return numpy_dtype(element_type(declared and declared.dtype)) or np.float32


def _audio_input(side: Side) -> str:
    declared = {name: side.declared(name) for name in side.required if role_of(name) != "mask"}
    names = [
        name
        for name, own in declared.items()
        if own and (is_float(own.dtype) or own.dtype == "int16") and len(own.shape or ()) <= 3
    ]
    names = [name for name in names if _WAVEFORM.search(name)] if names[1:] else names
    if len(names) != 1:
        raise SetupError(f"Say which input takes the audio, as NAME=FILE: {side.typed_summary}.")
    return names[0]


def _resampled(wave: NDArray[Any], rate: int, wanted: int) -> NDArray[Any]:
    """Cutting or padding the spectrum resamples without aliasing."""
    length = max(1, round(wave.shape[-1] * wanted / rate))
    return np.fft.irfft(np.fft.rfft(wave), length) * (length / wave.shape[-1])
