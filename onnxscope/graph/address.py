"""The one address of a value, or of one execution of a node."""

import re
from typing import NamedTuple

Iterations = tuple[int, ...]
_WITH_ITERATIONS = re.compile(r"(.*)@(\d{1,18}(?:,\d{1,18})*)", re.DOTALL)


class Address(NamedTuple):
    """An id, and the iteration of each Loop or Scan around it, outermost first.

    Its string form is the id alone, or `id@4`, or `id@4,0` inside two loops.
    """

    id: str
    iterations: Iterations = ()

    def __str__(self) -> str:
        return f"{self.id}@{','.join(map(str, self.iterations))}" if self.iterations else self.id

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _WITH_ITERATIONS.fullmatch(text)
        return cls(match[1], tuple(map(int, match[2].split(",")))) if match else cls(text)
