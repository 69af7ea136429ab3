"""A node's Python source. Nothing read from disk is in a state or a recording, so none is saved."""

from dataclasses import asdict
from typing import Any

from onnxscope.inspector.feature import Feature, request


class Sources(Feature):
    @request
    def excerpt(self, node: str) -> dict[str, Any] | None:
        """The browser names a node, and never a file."""
        from onnxscope.inspector.source_files import excerpt_on_disk

        frame = self.subject.graph.node(node).source_line
        found = frame and excerpt_on_disk(frame)
        return asdict(found) if found else None
