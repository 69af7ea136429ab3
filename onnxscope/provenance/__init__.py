"""Where an element of a tensor came from."""

from onnxscope.provenance.result import Hop, Trace
from onnxscope.provenance.steps import Element, Extent
from onnxscope.provenance.tracer import Tracer, trace

__all__ = ["Element", "Extent", "Hop", "Trace", "Tracer", "trace"]
