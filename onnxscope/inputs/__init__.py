"""Reading inputs from files and Python objects, and checking them against a model."""

from onnxscope.inputs.checking import FeedProblem, check_feeds
from onnxscope.inputs.reading import InputsLike, read_inputs
from onnxscope.inputs.values import Value, own_copy, type_of

__all__ = [
    "FeedProblem",
    "InputsLike",
    "Value",
    "check_feeds",
    "own_copy",
    "read_inputs",
    "type_of",
]
