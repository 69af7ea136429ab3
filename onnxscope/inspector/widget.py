"""The inspector as a Jupyter widget."""

import uuid
from typing import Any

import anywidget
import traitlets

from onnxscope.errors import NotFoundError, did_you_mean
from onnxscope.inspector import packing
from onnxscope.inspector.reruns import note_shown
from onnxscope.inspector.state import state_of
from onnxscope.inspector.structure import structure_of
from onnxscope.inspector.subject import Subject

_LARGE_TRAITS = ("_code", "_structure", "_state")


class Inspector(anywidget.AnyWidget):
    """Get one from `onnxscope.inspect`. Its public traits are `selection` and `height`.

    The first view travels in traits, so that it shows while the kernel is busy, and in a
    reopened notebook. Values and plotly.js travel in messages, which are never saved.

    >>> from onnxscope import example
    >>> view = onnxscope.inspect(example("cnn.onnx"))
    >>> view.observe(lambda change: print(change.new), "selection")
    """

    _esm = packing.loader_source()

    selection = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    height = traitlets.Int(680, min=240).tag(sync=True)
    _id = traitlets.Unicode().tag(sync=True)
    _code = traitlets.Unicode().tag(sync=True)
    _structure = traitlets.Unicode().tag(sync=True)
    _state = traitlets.Unicode().tag(sync=True)

    def __init__(self, subject: Subject, *, selection: str | None, height: int) -> None:
        self._subject = subject
        self._take_structure()
        super().__init__(
            selection=selection,
            height=height,
            _id=uuid.uuid4().hex,
            _code=packing.packed_code(tuple(subject.features)),
            _structure=self._packed_structure,
            _state=packing.pack(state_of(subject)),
        )
        subject.on_change = self._send_state
        self.on_msg(self._answer)

    def __repr__(self) -> str:
        return f"<Inspector of {self._subject.graph.name!r}>"

    @property
    def subject(self) -> Subject:
        """Internal: the model and the results that it shows."""
        return self._subject

    @property
    def parts(self) -> list[object]:
        """Internal: what is on the screen, for `save` to put in a snapshot."""
        from onnxscope.inspector.sharing import snapshot_of

        return [snapshot_of(self._subject)]

    def put_away(self) -> None:
        """Internal: empty the large traits, which a notebook would save. Showing it fills them."""
        self._code = self._structure = self._state = ""

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Internal: take the traits that the browser changed."""
        # The browser empties its own copies of the large traits. That must not reach ours.
        own = {name: value for name, value in sync_data.items() if name not in _LARGE_TRAITS}
        super().set_state(own)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if not self._code:
            self._send_all()
        note_shown(self)
        return super()._repr_mimebundle_(**options)

    @traitlets.validate("selection")
    def _check_selection(self, proposal: Any) -> str | None:
        wanted: str | None = proposal["value"]
        graph = self._subject.graph
        if wanted is None or wanted in self._item_ids:
            return wanted
        id = graph.address(wanted).id
        if graph.has_node(id) or graph.has_tensor(id):
            return wanted
        if (module := f"{wanted.strip('/')}/") in self._item_ids:
            return module
        hint = did_you_mean(wanted, [*self._item_ids, *graph.all_tensors])
        raise NotFoundError(f"The model has no node, tensor or module {wanted!r}.{hint}")

    def _take_structure(self) -> None:
        structure = structure_of(self._subject.graph, hide_weights=self._subject.hide_weights)
        self._packed_structure = packing.pack(structure)
        self._item_ids = {item["id"] for item in structure["items"]}
        self._drawing = self._subject.drawing

    def _send_state(self) -> None:
        if self._drawing != self._subject.drawing:
            self._take_structure()
            self.selection = None
        if self._code:
            self._send_all()

    def _send_all(self) -> None:
        """Only the traits that have changed travel, and they arrive together."""
        with self.hold_sync():
            self._code = packing.packed_code(tuple(self._subject.features))
            self._structure = self._packed_structure
            self._state = packing.pack(state_of(self._subject))

    def _answer(self, _widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        reply, buffers = self._subject.reply(message)
        self.send({"id": message.get("id"), **reply}, buffers)
