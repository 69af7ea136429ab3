"""The one address of a value, or of one execution of a node."""

import re
from typing import NamedTuple

Iterations = tuple[int, ...]
_WITH_ITERATIONS = re.compile(r"(.*)@(\d{1,18}(?:,\d{1,18})*)", re.DOTALL)


class Address(NamedTuple):
    """Names a tensor or a node, in one iteration of each Loop or Scan around it.

    Its string form is the id alone, or `id@4`, or `id@4,0` inside two loops. Either form is a key
    of a `Run`.

    Args:
        id: The id of the tensor or node.
        iterations: The iteration of each loop around it, outermost first.

    >>> str(onnxscope.Address("hidden", (4,)))
    'hidden@4'
    """

    id: str
    iterations: Iterations = ()

    def __str__(self) -> str:
        return f"{self.id}@{','.join(map(str, self.iterations))}" if self.iterations else self.id

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read an address from its string form.

        Args:
            text: An id, alone or followed by `@` and the iterations.

        Returns:
            The address.

        >>> onnxscope.Address.parse("hidden@4,0").iterations
        (4, 0)
        """
        match = _WITH_ITERATIONS.fullmatch(text)
        return cls(match[1], tuple(map(int, match[2].split(",")))) if match else cls(text)
