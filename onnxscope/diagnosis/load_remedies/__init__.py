"""Edits that make onnxruntime load a model that it refuses, each with why it is right."""
