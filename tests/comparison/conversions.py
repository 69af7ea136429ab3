"""The same model after the tools that users run on it."""

import logging
import tempfile
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.comparison.faults import copy_of


def float16(model, feeds=None, *, keep_io_types=True):
    return convert_float_to_float16(copy_of(model), keep_io_types=keep_io_types)


def dynamic_int8(model, feeds=None):
    return _written_by(lambda path: quantization.quantize_dynamic(copy_of(model), path))


def static_int8(model, feeds, **settings):
    class Samples(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    return _written_by(
        lambda path: quantization.quantize_static(copy_of(model), path, Samples(), **settings)
    )


def per_channel_int8(model, feeds):
    return static_int8(model, feeds, per_channel=True)


def operator_int8(model, feeds):
    unsigned = quantization.QuantType.QUInt8
    return static_int8(
        model, feeds, quant_format=quantization.QuantFormat.QOperator, activation_type=unsigned
    )


def fused(model, feeds=None):
    def optimize(path):
        settings = ort.SessionOptions()
        settings.log_severity_level, settings.optimized_model_filepath = 4, str(path)
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])

    return _written_by(optimize)


def _written_by(write):
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "converted.onnx"))
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
