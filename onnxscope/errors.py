"""The exceptions. They mean that a job could not be done; a fault in a model is a finding."""

from collections.abc import Iterable


class OnnxscopeError(Exception):
    """The job could not be done. The message names the cause.

    A fault in a model is never an exception: it is a finding in the result.

    >>> try:
    ...     onnxscope.load("missing.onnx")
    ... except onnxscope.OnnxscopeError as error:
    ...     print(error)
    """


class ModelError(OnnxscopeError):
    """A model cannot be read, or its file changed after it was opened."""


class InputError(OnnxscopeError):
    """Inputs cannot be read."""


class NotFoundError(OnnxscopeError, KeyError):
    """There is no such node, tensor or value. The message says why."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it.


def near_matches(name: str, known: Iterable[str], *, most: int = 3) -> list[str]:
    """The known names that a mistyped one may have meant, the likeliest first."""
    names = list(known)
    same_end = [other for other in names if name and other.lower().endswith(name.lower())]
    if same_end:
        return sorted(same_end, key=len)[:most]
    import difflib  # Every process imports this module, and few have a name to suggest.

    # difflib is quadratic in a name's length, so shortlist by shared pairs of letters.
    pairs = {name[i : i + 2] for i in range(min(len(name), 200))}
    names.sort(key=lambda other: abs(len(other) - len(name)) - sum(p in other for p in pairs))
    return difflib.get_close_matches(name, names[:100], n=most)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no name is close."""
    near = near_matches(name, known)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
