"""Targets: what an importer supports, as data. docs/targets.md gives the format."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope.display import join_words
from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.graph import element_type
from onnxscope.inputs import json_document

ONNXRUNTIME = "onnxruntime"
DTYPE_FAMILIES = ("float4", "float8")
TargetLike = str | os.PathLike[str] | Mapping[str, Any]
Entry = Mapping[str, Any]

_FOLDER = Path(__file__).with_name("targets")
_SCHEMA = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Which importer a check is about, and where the facts about it come from."""

    name: str
    version: str | None = None
    date: str | None = None
    sources: tuple[Entry, ...] = field(default=(), hash=False)
    notes: tuple[str, ...] = ()
    predicted: bool = True  # From a list; otherwise the importer itself was asked.

    @property
    def basis(self) -> str:
        """How far to trust a verdict, in words."""
        if not self.predicted:
            return f"asked of the installed {self.name} {self.version}"
        dated = f"dated {self.date}" if self.date else "undated"
        version = f", for version {self.version}" if self.version else ""
        return f"predicted from a list of what {self.name} supports, {dated}{version}"

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return {
            "name": self.name,
            "version": self.version,
            "date": self.date,
            "sources": [dict(source) for source in self.sources],
            "notes": list(self.notes),
            "predicted": self.predicted,
        }

    @classmethod
    def from_dict(cls, data: Entry) -> "Target":
        """Internal: the inverse of `to_dict`."""
        return cls(
            name=data["name"],
            version=data.get("version"),
            date=data.get("date"),
            sources=tuple(data.get("sources", ())),
            notes=tuple(data.get("notes", ())),
            predicted=data.get("predicted", True),
        )


@dataclass(frozen=True, slots=True)
class Profile:
    """A target's file, validated. `operators` are by domain and op type; ONNX's domain is ""."""

    target: Target
    opset: tuple[int | None, int | None] | None
    rules: Entry
    operators: Mapping[tuple[str, str], Entry]

    def entry(self, domain: str, op_type: str) -> Entry | None:
        found = self.operators.get(("" if domain == "ai.onnx" else domain, op_type))
        if found is None and self.rules.get("ignores_domain"):
            return next((e for (_, op), e in self.operators.items() if op == op_type), None)
        return found


def target_names() -> list[str]:
    return [ONNXRUNTIME, *sorted(path.stem for path in _FOLDER.glob("*.json"))]


def load_profile(given: TargetLike) -> Profile:
    """From a built-in target's name, the path of a file, or that file's contents."""
    if isinstance(given, Mapping):
        return _profile(given, "The target")
    if not isinstance(given, str | os.PathLike):
        raise OnnxscopeError(f"A target is a name, a path or a dict, not {type(given).__name__}.")
    names = target_names()
    is_built_in = isinstance(given, str) and given.lower() in names
    path = _FOLDER / f"{str(given).lower()}.json" if is_built_in else Path(given)
    try:
        data = json_document(path.read_bytes())
    except OSError as error:
        if path.suffix == ".json":
            raise OnnxscopeError(
                f"Cannot read the target {str(path)!r}: {error.strerror}."
            ) from None
        raise OnnxscopeError(
            f"There is no target {str(given)!r}.{did_you_mean(str(given), names)} "
            f"Choose {join_words(names, most=len(names), last='or')}, or give a .json file."
        ) from None
    except ValueError as error:
        raise OnnxscopeError(f"Cannot read the target {str(path)!r}: {error}.") from None
    return _profile(data, f"The target {str(path)!r}")


def _profile(data: Any, subject: str) -> Profile:
    try:
        if isinstance(data, Mapping) and data.get("schema", _SCHEMA) != _SCHEMA:
            raise _FormatError(
                f"its schema is {data['schema']!r}, and this onnxscope reads {_SCHEMA}"
            )
        _FILE(data, "")
        for key in {"name", "operators"} - data.keys():
            raise _FormatError(f"it has no {key!r}")
    except _FormatError as error:
        raise OnnxscopeError(f"{subject} is not valid: {str(error).rstrip('.')}") from None
    operators = {
        ("" if domain == "ai.onnx" else domain, op_type): entry
        for domain, entries in data["operators"].items()
        for op_type, entry in entries.items()
    }
    return Profile(Target.from_dict(data), data.get("opset"), data.get("rules", {}), operators)


class _FormatError(Exception):
    pass


_Validator = Callable[[Any, str], None]


def _value(words: str, accepts: Callable[[Any], object]) -> _Validator:
    def validate(value: Any, place: str) -> None:
        if not accepts(value):
            raise _FormatError(f"{place or 'it'} must be {words}, not {value!r:.60}")

    return validate


def _one_of(*choices: str) -> _Validator:
    return _value(join_words(map(repr, choices), last="or"), lambda value: value in choices)


def _list_of(item: _Validator) -> _Validator:
    def validate(value: Any, place: str) -> None:
        _LIST(value, place)
        for at, element in enumerate(value):
            item(element, f"{place}[{at}]")

    return validate


def _map_of(item: _Validator) -> _Validator:
    def validate(value: Any, place: str) -> None:
        _OBJECT(value, place)
        for key, element in value.items():
            item(element, f"{place}.{key}")

    return validate


def _fields(**known: _Validator) -> _Validator:
    def validate(value: Any, place: str) -> None:
        _OBJECT(value, place)
        for key, element in value.items():
            if key not in known:  # A misspelled restriction would otherwise pass every model.
                hint = did_you_mean(str(key), known)
                raise _FormatError(f"{place or 'it'} has an unknown field {key!r}.{hint}")
            known[key](element, f"{place}.{key}".lstrip("."))

    return validate


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and all(end is None or _is_count(end) for end in value)


_LIST = _value("a list", lambda value: isinstance(value, list | tuple))
_OBJECT = _value("an object", lambda value: isinstance(value, Mapping))
_TEXT = _value("text", lambda value: isinstance(value, str))
_FLAG = _value("true or false", lambda value: isinstance(value, bool))
_COUNT = _value("a whole number", _is_count)
_RANGE = _value("[least, most], where null is open", _is_range)
_DTYPE = _value(
    "a dtype such as 'float32'",
    lambda value: isinstance(value, str) and (element_type(value) or value in DTYPE_FAMILIES),
)
_POSITIONS = _list_of(_COUNT)
_SEVERITY = _one_of("error", "warning")
_CONSTANT = _one_of(
    "initializer", "initializer_or_constant_node", "computable_at_import", "computable_from_shapes"
)
_RESTRICTIONS: dict[str, _Validator] = {
    "opset": _RANGE,
    "dtypes": _list_of(_DTYPE),
    "input_rank": _RANGE,
    "max_outputs": _COUNT,
    "attributes": _map_of(_LIST),
    "required_attributes": _list_of(_TEXT),
    "symmetric_pads": _FLAG,
    "constant_means": _CONSTANT,
    "constant_inputs": _POSITIONS,
    "non_initializer_inputs": _POSITIONS,
    "absent_inputs": _POSITIONS,
    "known_shape_inputs": _POSITIONS,
    "known_rank_inputs": _POSITIONS,
    "static_axes": _list_of(_value("an axis", lambda value: type(value) is int)),
    "max_dynamic_dims": _COUNT,
    "merges_computed_dims": _FLAG,
    "proves_equal_dims": _FLAG,
    "bodies_not_sized_by": _list_of(_TEXT),
    "only_when_constant": _FLAG,
    "folded_when_constant": _FLAG,
    "dropped": _FLAG,
    "shape_from_inputs": _POSITIONS,
    "rank_from_values": _POSITIONS,
    "note": _TEXT,
}
_WHEN = _fields(
    opset=_RANGE,
    input_rank=_RANGE,
    input_count=_RANGE,
    constant_inputs=_POSITIONS,
    computed_inputs=_POSITIONS,
)
_OPERATOR = _fields(**_RESTRICTIONS, cases=_list_of(_fields(**_RESTRICTIONS, when=_WHEN)))
_RULES = _fields(
    dtypes=_list_of(_DTYPE),
    converts=_map_of(_DTYPE),
    constant_means=_CONSTANT,
    max_rank=_COUNT,
    static_shapes=_FLAG,
    named_input_dims=_FLAG,
    reads_value_info=_FLAG,
    enforces_value_info=_FLAG,
    infers_shape_through=_list_of(_TEXT),
    shape_from_first_input=_FLAG,
    subgraphs=_FLAG,
    functions=_FLAG,
    sparse_tensors=_FLAG,
    training_mode=_FLAG,
    other_opset_domains=_FLAG,
    ignores_domain=_FLAG,
    graph_output_may_feed_node=_FLAG,
    bad_operator=_SEVERITY,
    bad_opset=_SEVERITY,
    bad_attribute=_SEVERITY,
)
_FILE = _fields(
    schema=_COUNT,
    name=_TEXT,
    version=_TEXT,
    date=_TEXT,
    sources=_list_of(_OBJECT),
    notes=_list_of(_TEXT),
    opset=_RANGE,
    rules=_RULES,
    operators=_map_of(_map_of(_OPERATOR)),
)
