"""The named unknowns of one inference, and where each was born."""

import keyword
import re
from dataclasses import dataclass
from typing import Any, Literal

from onnxscope.shapes.algebra import Expr, Symbol, of_atom

Origin = Literal["input", "data", "no_rule"]
_MOST_CHARACTERS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class DimSymbol:
    """Stands for the size of `axis` of `tensor`. `declared` is the file's own spelling.

    Its `origin` is "input", "data" (the size depends on values at `node`), or "no_rule" (we could
    not tell, for the `reason` given).
    """

    name: str
    origin: Origin
    tensor: str
    axis: int
    node: str | None = None
    declared: str | None = None
    reason: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        fields = ("origin", "tensor", "axis", "node", "declared", "reason")
        return {key: value for key in fields if (value := getattr(self, key)) is not None}


class SymbolTable:
    def __init__(self) -> None:
        self.entries: dict[str, DimSymbol] = {}
        self.dims: dict[str, Expr] = {}
        self.reserved: set[str] = set()

    def add(self, wanted: str, least: int, **fields: Any) -> Expr:
        """A new symbol, named as near to `wanted` as an unused identifier can be."""
        stem = name = identifier(wanted)
        number = 1
        while name in self.entries or (name in self.reserved and name != fields.get("declared")):
            number += 1
            name = f"{stem}_{number}"
        self.entries[name] = DimSymbol(name=name, **fields)
        self.dims[name] = of_atom(Symbol(name, least))
        return self.dims[name]

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` symbols."""
        for name in list(self.entries)[length:]:
            del self.entries[name], self.dims[name]


def identifier(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        text = text.replace("+", " plus ").replace("*", " times ").replace(" - ", " minus ")
        text = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")[-_MOST_CHARACTERS:]
    is_taken = keyword.iskeyword(text) or text in ("min", "max")
    return f"dim_{text}".rstrip("_") if is_taken or not text.isidentifier() else text
