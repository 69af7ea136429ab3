"""What a command returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from onnxscope.display import Block


class Result(Protocol):
    def describe(self) -> Sequence[Block]: ...

    def to_dict(self) -> dict[str, Any]: ...


@dataclass(frozen=True, slots=True)
class Outcome:
    """Only one of `blocks` and `data` is called: the first for a terminal, the second for --json."""

    blocks: Callable[[], Sequence[Block]]
    data: Callable[[], dict[str, Any]]
    found_error: bool = False
    interrupted: bool = False  # By Ctrl-C; the results are those so far.
    unfinished: bool = False  # It found no error, but had only part of its job to look at.
    # For a command that stays, such as a server. It is given the function that prints the rest.
    stay: Callable[[Callable[[], None]], None] | None = None

    @classmethod
    def of(
        cls,
        result: Result,
        *,
        found_error: bool,
        after: Sequence[Block] = (),
        extra: Mapping[str, Any] | None = None,
    ) -> "Outcome":
        """A result's own description and JSON, followed by `after` and `extra`."""
        return cls(
            lambda: [*result.describe(), *after],
            lambda: {**result.to_dict(), **(extra or {})},
            found_error,
        )
