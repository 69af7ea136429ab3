"""How a feature joins the inspector. docs/inspector-features.md describes both of its halves."""

import pkgutil
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from onnxscope.findings import Finding

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from onnxscope.inspector.recording import Recording
    from onnxscope.inspector.subject import Subject

_PACKAGE = "onnxscope.inspector.features"
Method = TypeVar("Method", bound=Callable[..., Any])


def request(method: Method) -> Method:
    """Let the browser call a feature's method. Its reply may hold arrays and bytes."""
    method.is_request = True  # type: ignore[attr-defined]
    return method


class Feature:
    """Subclass it once in `features/NAME.py`. Its browser half is `web/features/NAME/index.js`."""

    compares_graphs: ClassVar[bool] = False  # Whether it can show `subject.other_graphs`.

    def __init__(self, subject: "Subject") -> None:
        self.subject = subject

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        """Claim something passed to `inspect`, by returning the graphs and results inside it."""
        return None

    def applies(self) -> bool:
        """Whether it has anything to add to this subject."""
        return True

    def state(self) -> Any:
        """JSON for the first paint. It is saved in the notebook: keep it small, with no values."""
        return None

    def findings(self) -> Sequence[Finding]:
        """Findings to list after those of the results."""
        return ()

    def read(self, source: str, key: str) -> Any:
        """A value from a source of its own, such as "reference"; None for another's source."""
        return None

    def record(self, recording: "Recording") -> None:
        """Put into the offline page the replies and values that its browser half will ask for."""

    def heatmap(
        self, key: str, axes: tuple[int, int] | None, at: Sequence[int] | None
    ) -> "Figure | None":
        """The figure for `onnxscope.heatmap`, if it has a better one than the plain values."""
        return None


@cache
def installed_features() -> tuple[tuple[type[Feature], ...], tuple[str, ...]]:
    """Every feature in the folder, and a message for each that could not be imported."""
    found: list[type[Feature]] = []
    errors = []
    for info in pkgutil.iter_modules(import_module(_PACKAGE).__path__):
        try:
            module = import_module(f"{_PACKAGE}.{info.name}")
        except Exception as error:  # One broken feature must not take the inspector down.
            errors.append(f"The inspector's {info.name} feature could not load: {error!r}")
            continue
        found += [kind for kind in Feature.__subclasses__() if kind.__module__ == module.__name__]
    return tuple(found), tuple(errors)
