"""A module's settings and node choices, kept in its parameter node so that they are saved with the scene."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from slicer.util import NodeModify

from organmotion.scene.space import Node


class State:
    """Named values, of any type that JSON holds. One that was never set has its default, or None."""

    def __init__(self, parameter_node: Callable[[], Node], defaults: Mapping[str, Any]) -> None:
        self._parameter_node = parameter_node  # asked each time: closing or loading a scene may replace the node
        self._defaults = defaults

    @property
    def parameter_node(self) -> Node:
        return self._parameter_node()

    def __getitem__(self, name: str) -> Any:
        text = self.parameter_node.GetParameter(name)
        return json.loads(text) if text else self._defaults.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.parameter_node.SetParameter(name, json.dumps(value))

    def reset(self, name: str) -> None:
        self.parameter_node.UnsetParameter(name)

    def node(self, role: str) -> Node:
        return self.parameter_node.GetNodeReference(role)

    def set_node(self, role: str, node: Node) -> None:
        self.parameter_node.SetNodeReferenceID(role, node.GetID() if node else None)

    def roles(self) -> list[str]:
        node = self.parameter_node
        return [node.GetNthNodeReferenceRole(index) for index in range(node.GetNumberOfNodeReferenceRoles())]

    def batch(self) -> AbstractContextManager[Node]:
        """Observers hear of all changes in this block at once, at its end."""
        return NodeModify(self.parameter_node)
