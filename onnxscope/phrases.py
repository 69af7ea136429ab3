"""Text that knows which of its parts are values, so that they can be read as data, or hidden."""

import re
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from string import Formatter
from typing import Any, NamedTuple

import numpy as np

from onnxscope.display import number_text

HIDDEN = "…"
_TOKENS = re.compile(
    r"""(?P<quoted>(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))"""
    r"|(?P<name>(?:[^\W\d]|/)(?:[\w/#@]|[.:]+(?=\w))*)(?P<axes> ?\[[\w ,?]*\])?"
    r"|(?P<number>-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?)"
)


class Part(NamedTuple):
    """A piece of a phrase: fixed words, or the fact called `name`."""

    text: str
    name: str | None = None
    value: Any = None
    is_public: bool = True


class Phrase(str):
    """A string that keeps its `parts`. Joined or formatted into another string, it loses them."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Phrase":
        parts = tuple(parts)
        made = cls("".join(part.text for part in parts))
        made.parts = parts
        return made


def public(value: Any) -> Part:
    """Mark a fact that shows no element of a tensor: a name, a size, a count or a ratio."""
    return Part("", value=value)


def phrase(template: str, /, **facts: Any) -> Phrase:
    """Fill in a template as `str.format` does, and keep the facts. They are private by default.

    Args:
        template: A string literal, never an f-string, since its own words are always shown.
        **facts: Values, `public` values, or other phrases.

    Returns:
        The text, for any field of a Finding, Fix or Source.

    >>> phrase("index {index} is past {rows:,} rows", index=2000, rows=public(1024))
    'index 2000 is past 1,024 rows'
    """
    parts: list[Part] = []
    for words, name, spec, conversion in Formatter().parse(template):
        parts += [Part(words)] if words else []
        if name is None:
            continue
        if isinstance(fact := facts[name], Phrase):
            parts += fact.parts
            continue
        value = fact.value if isinstance(fact, Part) else fact
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        shown = Formatter().convert_field(value, conversion)
        is_bare_float = isinstance(shown, float) and not spec
        text = number_text(shown) if is_bare_float else format(shown, spec or "")
        parts.append(Part(text, name, value, isinstance(fact, Part)))
    return Phrase.of(parts)


def join_phrases(texts: Sequence[Phrase], separator: str, *, most: int | None = None) -> Phrase:
    """The phrases as one, which keeps their facts. Past `most`, the rest are only counted."""
    if most is not None and len(texts) > most:
        more = phrase("and {more:,} more", more=public(len(texts) - most + 1))
        texts = [*texts[: most - 1], more]
    return Phrase.of([part for text in texts for part in (Part(separator), *text.parts)][1:])


def without_values(text: str, known: Collection[str] = (), *, keep_integers: bool = False) -> str:
    """The text with `…` for each private fact.

    A plain string does not say which parts are values, so it loses every number and quotation
    but the `known` names, types and sizes. `keep_integers` keeps its quotations too.
    """
    if isinstance(text, Phrase):
        return Phrase.of(
            part
            if part.is_public or (keep_integers and isinstance(part.value, Integral))
            else Part(HIDDEN)
            for part in text.parts
        )

    def mask(match: re.Match[str]) -> str:
        token, name, axes = match[0], match["name"], match["axes"]
        if match["quoted"] and token[1:-1] not in known:
            return _TOKENS.sub(mask, token[:-1]) + token[-1] if keep_integers else HIDDEN
        if axes and token not in known and not (name in known and axes[0] == "["):
            return name + _TOKENS.sub(mask, axes)  # It is neither a type nor a position.
        if match["number"]:
            is_kept = token.lstrip("-").replace(",", "").isdecimal() and keep_integers
            return token if is_kept or token.replace(",", "") in known else HIDDEN
        return token

    return re.sub(rf"{HIDDEN}(, {HIDDEN})+", HIDDEN, _TOKENS.sub(mask, text))
