"""Reading inputs from files and Python objects, and checking them against a model."""

from onnxscope.inputs.checking import FeedProblem, check_feeds
from onnxscope.inputs.files import holds_tensors
from onnxscope.inputs.reading import InputFiles, InputsLike, read_inputs, read_outputs
from onnxscope.inputs.values import Value, own_copy, type_of

__all__ = [
    "FeedProblem",
    "InputFiles",
    "InputsLike",
    "Value",
    "check_feeds",
    "holds_tensors",
    "own_copy",
    "read_inputs",
    "read_outputs",
    "type_of",
]
