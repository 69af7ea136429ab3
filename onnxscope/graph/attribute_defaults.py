"""A node's attributes as its operator understands them."""

from typing import Any

from onnx import helper

from onnxscope.graph.elements import Node


def attributes_with_defaults(node: Node) -> dict[str, Any]:
    """`node.attributes`, and the schema's default for each that the file leaves out."""
    defaults = {}
    for name, attribute in node.schema.attributes.items() if node.schema else ():
        if attribute.default_value.type:
            value = helper.get_attribute_value(attribute.default_value)
            items = value if isinstance(value, list) else [value]
            items = [item.decode() if isinstance(item, bytes) else item for item in items]
            defaults[name] = tuple(items) if isinstance(value, list) else items[0]
    return defaults | node.attributes
