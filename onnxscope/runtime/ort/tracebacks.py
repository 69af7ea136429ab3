"""Finds the session and the feeds that an exception came from."""

import traceback
from collections.abc import Iterator, Mapping
from types import FrameType

import onnxruntime as ort

from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.ort.callers import caller_location, frames_from
from onnxscope.runtime.ort.interception import Observed, without_traceback
from onnxscope.runtime.ort.user_values import bound_to, copies


def call_behind(error: BaseException) -> Observed:
    """The failed call, in the traceback of this exception or of one that it is chained to."""
    for raised in _chain(error):
        stack = list(traceback.walk_tb(raised.__traceback__))
        for at, (frame, _) in enumerate(stack):
            if isinstance(raised, Exception) and (call := _call_in(frame)):
                outer = frames_from(stack[0][0].f_back)
                call.location = caller_location([*stack[:at][::-1], *outer])
                call.error = without_traceback(raised)
                return call
    why = "no call of an InferenceSession is in its traceback"
    if error.__traceback__ is None:
        why = "it has no traceback, as when it comes from another process"
    raise OnnxscopeError(
        f"This {type(error).__name__} does not lead to a model: {why}. If a library hid "
        "onnxruntime's error, run the program inside `with onnxscope.record() as recording:`."
    )


def _chain(error: BaseException) -> Iterator[BaseException]:
    """`raise ... from None` hides the context from the printed traceback, but keeps it."""
    waiting, seen = [error], set()
    while waiting:
        if id(current := waiting.pop(0)) not in seen:
            seen.add(id(current))
            yield current
            members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
            waiting += [
                e for e in (current.__cause__, *members, current.__context__) if e is not None
            ]


def _call_in(frame: FrameType) -> Observed | None:
    if not str(frame.f_globals.get("__name__")).startswith("onnxruntime."):
        return None
    local = frame.f_locals
    if not isinstance(session := local.get("self"), ort.InferenceSession):
        return None
    feeds: object
    if "iobinding" in local:
        feeds = bound_to(local["iobinding"], remember=False).inputs
    elif "feed_names" in local:
        feeds = dict(zip(local["feed_names"], local["feeds"], strict=False))
    elif frame.f_code.co_name == "__init__":
        feeds = {}
    else:
        feeds = local.get("input_feed", local.get("input_dict_ort_values"))
    if not isinstance(feeds, Mapping | None):
        raise OnnxscopeError(
            f"The session was given its inputs as a {type(feeds).__name__}. "
            "It takes a dict, from each input's name to its array."
        )
    return Observed(session, None, *copies(feeds.items())) if isinstance(feeds, Mapping) else None
