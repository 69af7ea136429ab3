"""The inspector as one HTML file: offline with its values, or served without them."""

import html
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from onnxscope.display import count, size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph
from onnxscope.graph.io import refuse_to_overwrite, replacing, user_path
from onnxscope.inspector import packing
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.state import state_of
from onnxscope.inspector.structure import structure_of
from onnxscope.inspector.subject import Subject
from onnxscope.runtime import parse_size

DEFAULT_BUDGET = "4MB"
# Base64 takes four bytes for three, and each value that is kept takes a few more to list.
_SHARE_FOR_VALUES = 0.7

# The first view is drawn before the browser has read the large parts after it.
_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; \
script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:{connect}">
<title>{title} · onnxscope</title>
<link rel="icon" href="data:,">
<style>html, body, #onnxscope {{ height: 100%; margin: 0; color-scheme: light dark }}</style>
<div id="onnxscope"><noscript>The inspector needs JavaScript.</noscript></div>
{first}
<script type="module" async>
{loader}
showPage(document.getElementById("onnxscope"), {{ isServed: {is_served} }});
</script>
{later}
</html>
"""


@dataclass(frozen=True, slots=True)
class Page:
    """`note` says which values it holds, and which it left out."""

    html: str
    note: str


def render_page(subject: Subject, *, budget: int | str | None = None) -> Page:
    """`budget` is the size of the values to keep, before compression; 0 keeps statistics alone."""
    limit = 0 if budget in (0, "0") else parse_size(budget or DEFAULT_BUDGET)
    recording = Recording(subject, limit)
    with ThreadPoolExecutor(1) as pool:  # zlib lets go of the interpreter's lock.
        plotly = pool.submit(lambda: packing.pack_bytes(packing.plotly_source(), 5))
        for name, feature in subject.features.items():
            subject.guarded(name, feature.record, recording)
        recording.finish()
        data = pool.submit(packing.pack_bytes, bytes(recording.data), 1)
        structure = structure_of(subject.graph, hide_weights=subject.hide_weights)
        note = _note(recording)
        first = {
            "code": packing.packed_code(tuple(subject.features)),
            "structure": packing.pack(structure),
            "state": packing.pack({**state_of(subject), "pageNote": note}),
        }
        later = {
            "recording": packing.pack({"replies": recording.replies, "values": recording.values}),
            "data": data.result(),
            "plotly": plotly.result(),
        }
    return Page(_html(subject, first, later, is_served=False), note)


def served_page(subject: Subject, structure: str, state: str) -> str:
    """The page with no values in it, which asks its server for them. Both parts come packed."""
    code = packing.packed_code(tuple(subject.features))
    first = {"code": code, "structure": structure, "state": state}
    return _html(subject, first, {}, is_served=True)


def write_page(
    subject: Subject,
    path: str | os.PathLike[str],
    *,
    budget: int | str | None = None,
    max_size: int | str | None = None,
) -> Page:
    """Write the page, of at most `max_size`. An earlier file stays unless all of it is written."""
    target = user_path(path)
    for graph in subject.all(Graph):
        refuse_to_overwrite([target], graph.weights.files_read)
    if max_size is not None:
        budget = _budget_within(subject, parse_size(max_size), budget)
    page = render_page(subject, budget=budget)
    with replacing(target) as file:
        file.write(page.html.encode(errors="xmlcharrefreplace"))
    return page


def _budget_within(subject: Subject, cap: int, asked: int | str | None) -> int:
    """The values get the room that the rest of the page leaves under the cap."""
    if (bare := _size(subject, 0)) > cap:
        raise OnnxscopeError(
            f"The page cannot fit {size_text(cap)}: with no values it takes {size_text(bare)}."
        )
    room = int((cap - bare) * _SHARE_FOR_VALUES)
    budget = room if asked is None else min(room, parse_size(asked))
    while budget and _size(subject, budget) > cap:
        budget //= 2
    return budget


def _size(subject: Subject, budget: int) -> int:
    return len(render_page(subject, budget=budget).html.encode(errors="xmlcharrefreplace"))


def _html(
    subject: Subject, first: dict[str, str], later: dict[str, str], *, is_served: bool
) -> str:
    return _TEMPLATE.format(
        title=html.escape(subject.graph.name),
        connect="; connect-src 'self'" if is_served else "",
        is_served=str(is_served).lower(),
        loader=packing.loader_source(),
        first=_parts(first),
        later=_parts(later),
    )


def _parts(parts: dict[str, str]) -> str:
    tag = '<script type="text/plain" id="onnxscope-{}">{}</script>'
    return "\n".join(tag.format(name, packed) for name, packed in parts.items())


def _note(recording: Recording) -> str:
    subject = recording.subject
    note = f"This page holds {count(recording.kept, 'value')} in full"
    if recording.pictured:
        note += f", and reduced pictures of {recording.pictured:,} more"
    if recording.left_out:
        note += (
            f". It has only the statistics of {recording.left_out:,} more"
            f" ({size_text(recording.left_out_bytes)}), which did not fit its budget of"
            f" {size_text(recording.budget)}"
        )
    if recording.pictured or recording.left_out:
        note += ". To keep more, save it with a larger --budget, or budget= in Python"
    hidden = ["weights"] * subject.hide_weights + ["computed values"] * subject.hide_values
    return f"{note}." + (f" The {' and '.join(hidden)} were left out." if hidden else "")
