"""The dims of a model's inputs: as the file spells them, and as the user binds them."""

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.display import join_words, shape_text
from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.graph import Graph, Tensor
from onnxscope.shapes.algebra import Dim, Expr, evaluate, parse, substitute, symbols_of
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.symbols import SymbolTable

Settings = Mapping[str, "int | Sequence[int]"]
InputShapes = Mapping[str, Sequence[int]]

_NO_NAMES = re.compile(r"\s*(\?+|-\d+|\*|none|null|unk|unknown|dynamic|)\s*", re.IGNORECASE)
_CACHE_WORDS = re.compile("past|cache", re.IGNORECASE)
# Optimum calls a mask's width `past_sequence_length + 1` even where several tokens are fed.
_LOOSE_SUM = re.compile(r"\s*\w+\s*\+\s*1\s*")
_LARGEST_SIZE = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Binding:
    """Sizes by symbol, and whole shapes for the inputs that declare none."""

    sizes: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]

    def __bool__(self) -> bool:
        return bool(self.sizes or self.shapes)


class InputDims:
    """A symbol for each dynamic dim of the inputs. Axes of the same name share one.

    A name that is an expression in other input dims, such as `past + sequence`, is read as that.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.symbols = graph, SymbolTable()
        self.spellings: dict[str, Dim] = {}
        declared = {t.id: t.declared.shape for t in graph.inputs if t.declared and t.declared.shape}
        places = [(id, at, dim) for id, shape in declared.items() for at, dim in enumerate(shape)]
        names = {dim for _, _, dim in places if isinstance(dim, str) and _is_name(dim)}
        self.symbols.reserved = names
        # A cache is empty on the first call. Any other axis is taken to be at least 1.
        keyed = [(dim if dim in names else (id, at), id, at, dim) for id, at, dim in places]
        elsewhere = {key for key, id, at, _ in keyed if not (at and _CACHE_WORDS.search(id))}
        may_be_empty = {
            key
            for key, id, at, dim in keyed
            if key not in elsewhere or _grows(graph.tensor(id), at, dim)
        }

        dims: dict[tuple[str, int], Dim] = {}
        for id, axis, dim in sorted(places, key=lambda place: not str(place[2]).isidentifier()):
            least = 0 if (dim if dim in names else (id, axis)) in may_be_empty else 1
            place = {"origin": "input", "tensor": id, "axis": axis}
            if isinstance(dim, int):
                dims[id, axis] = dim
            elif dim not in names:
                dims[id, axis] = self.symbols.add(f"{id}_dim{axis}", least, **place)
            else:
                if dim not in self.spellings:
                    meant = None if _LOOSE_SUM.fullmatch(dim) else parse(dim, self.spellings)
                    if meant is None:
                        meant = self.symbols.add(dim, least, declared=dim, **place)
                    self.spellings[dim] = meant
                dims[id, axis] = self.spellings[dim]
        self.shapes = {
            id: tuple(dims[id, axis] for axis in range(len(shape)))
            for id, shape in declared.items()
        }

    def facts(self, binding: Binding) -> list[Facts]:
        """The inputs, with bound dims as integers. Bound symbols leave the table."""
        found = []
        for tensor in self.graph.inputs:
            facts = Facts.of_type(tensor.declared)
            if tensor.id in self.shapes:
                facts.shape = tuple(substitute(d, binding.sizes) for d in self.shapes[tensor.id])
            else:
                facts.shape = () if _declared_shape(tensor) == () else binding.shapes.get(tensor.id)
            found.append(facts)
        for name in binding.sizes:
            del self.symbols.entries[name], self.symbols.dims[name]
        return found

    def sizes_of(self, shapes: InputShapes) -> dict[str, int]:
        """Each symbol's size in these inputs, where its own input is there with the right rank."""
        return {
            name: int(shapes[entry.tensor][entry.axis])
            for name, entry in self.symbols.entries.items()
            if entry.origin == "input"
            and len(shapes.get(entry.tensor, ())) == len(self.shapes[entry.tensor])
        }

    def bind(self, settings: Settings) -> Binding:
        """Read the user's settings. Raises OnnxscopeError for a wrong name, or a contradiction."""
        if not isinstance(settings, Mapping):
            raise OnnxscopeError("`dims` must map names to sizes, such as {'batch': 1}.")
        wanted: list[tuple[Dim, int, str]] = []
        shapes = {}
        for name, value in settings.items():
            if isinstance(value, str) or not hasattr(value, "__iter__"):
                dim = self._dim_named(str(name), value)
                wanted.append((dim, _size(name, value), f"{name}={value}"))
                continue
            tensor, shape = self._input_named(str(name)), tuple(_size(name, v) for v in value)
            declared = _declared_shape(tensor)
            if declared is None:
                shapes[tensor.id] = shape
            elif len(declared) != len(shape):
                raise OnnxscopeError(
                    f"The input {name!r} is declared {shape_text(declared)}, "
                    f"so it cannot be {shape_text(shape)}."
                )
            setting = f"{name}={shape_text(shape)}"
            wanted += [
                (*p, setting) for p in zip(self.shapes.get(tensor.id, ()), shape, strict=False)
            ]
        return Binding(self._with_loose_sums(_solve(wanted)), shapes)

    def _with_loose_sums(self, sizes: dict[str, int]) -> dict[str, int]:
        for name, entry in self.symbols.entries.items():
            if name not in sizes and _LOOSE_SUM.fullmatch(entry.declared or ""):
                meant = parse(entry.declared or "", sizes)
                sizes |= {name: meant} if isinstance(meant, int) else {}
        return sizes

    def _dim_named(self, name: str, value: object) -> Dim:
        known = {**self.symbols.dims, **self.spellings}
        if name in known:
            return known[name]
        for spelling, dim in known.items():
            if spelling.replace(" ", "") == name.replace(" ", ""):
                return dim
        id, _, axis = name.replace("[", ":").removesuffix("]").rpartition(":")
        if id in self.shapes and axis in map(str, range(len(self.shapes[id]))):
            return self.shapes[id][int(axis)]
        if any(tensor.id == name for tensor in self.graph.inputs):
            if len(self.shapes.get(name, ())) == 1:
                return self.shapes[name][0]
            declared = _declared_shape(self.graph.tensor(name))
            raise OnnxscopeError(
                f"{name!r} is an input, not a dim: give its whole shape, such as {name}=[{value},...]"
                f". It is declared {shape_text(declared)}."
            )
        listed = join_words(
            (repr(e.declared or e.name) for e in self.symbols.entries.values()), most=12
        )
        dims = f" Its dims are {listed}." if listed else " Its inputs declare no dynamic dim."
        raise OnnxscopeError(
            f"The model has no input dim {name!r}.{did_you_mean(name, known)}{dims}"
        )

    def _input_named(self, name: str) -> Tensor:
        inputs = {tensor.id: tensor for tensor in self.graph.inputs}
        if name in self.spellings or name in self.symbols.dims:
            if name not in inputs:
                raise OnnxscopeError(f"{name!r} is a dim, so it takes one size, not a shape.")
        elif name not in inputs:
            hint = did_you_mean(name, inputs) or f" Its inputs are {join_words(map(repr, inputs))}."
            raise OnnxscopeError(f"The model has no input {name!r}.{hint}")
        return inputs[name]


def _declared_shape(tensor: Tensor) -> tuple[int | str | None, ...] | None:
    return tensor.declared.shape if tensor.declared else None


def _is_name(dim: str) -> bool:
    return not _NO_NAMES.fullmatch(dim)


def _grows(tensor: Tensor, axis: int, dim: Any) -> bool:
    """Whether an axis is named as a cache, or is appended to."""
    rank = len(_declared_shape(tensor) or ())
    if isinstance(dim, int) or (isinstance(dim, str) and "+" in dim):
        return False
    return bool(_CACHE_WORDS.search(dim or "")) or any(
        node.standard_op == "Concat"
        and node.inputs[0] == tensor.id
        and rank > 2
        and node.attribute("axis") in (axis, axis - rank)
        for node in (tensor.consumers if rank > 2 else ())
    )


def _size(name: object, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise OnnxscopeError(f"The size of {name!r} must be a whole number, not {value!r}.")
    if not 0 <= int(value) <= _LARGEST_SIZE:
        raise OnnxscopeError(f"{value} is not a possible size for {name!r}.")
    return int(value)


def _solve(wanted: list[tuple[Dim, int, str]]) -> dict[str, int]:
    """Sizes for symbols, given those of dims. `past + sequence` gives one, once the other is set."""
    sizes: dict[str, int] = {}
    because: dict[str, str] = {}
    pending = sorted(wanted, key=lambda item: len(symbols_of(item[0])))
    while pending:
        ready = (item for item in pending if len(symbols_of(substitute(item[0], sizes))) < 2)
        dim, size, setting = item = next(ready, pending[0])
        pending.remove(item)
        left = substitute(dim, sizes)
        if isinstance(left, Expr):
            names = sorted(symbol.name for symbol in left.symbols)
            if len(names) > 1:
                raise OnnxscopeError(
                    f"{setting} does not fix {join_words(map(repr, names))}: set one of them too."
                )
            start, next_one = (evaluate(left, {names[0]: at}) or 0 for at in (0, 1))
            found = (size - start) // (next_one - start or 1)
            if found >= 0 and evaluate(left, {names[0]: found}) == size:
                sizes[names[0]], because[names[0]] = found, setting
                continue
            raise OnnxscopeError(
                f"{setting} is impossible: no size of {names[0]!r} makes {left} {size}."
            )
        if left != size:
            others = sorted({because[symbol.name] for symbol in symbols_of(dim)})
            why = (
                f"{join_words(others)} makes {dim} {left}"
                if others
                else f"that axis is fixed at {left}"
            )
            raise OnnxscopeError(f"{setting} is impossible: {why}, not {size}.")
    return sizes
