"""The nodes of one result: in one folder of the Data module, found again by role, and replaced together."""

import slicer

from organmotion.scene.space import Node
from organmotion.scene.state import State
from organmotion.scene.waiting import keep_alive

_GROUP_KEY = "OrganMotion.Group"
_REMOVED_LAST = ("vtkMRMLColorNode", "vtkMRMLTransformNode", "vtkMRMLSequenceNode")


class Group:
    """The nodes of one result, by role (a single word). It looks them up each time, since a scene may be closed."""

    def __init__(self, state: State, key: str, title: str) -> None:
        self.state, self.key, self.title = state, key, title

    def __getitem__(self, role: str) -> Node:
        """The node, or None if it was never made or the user has deleted it."""
        return self.state.node(f"{self.key}.{role}")

    def nodes(self) -> dict[str, Node]:
        roles = (role.partition(".")[2] for role in self.state.roles() if role.startswith(f"{self.key}."))
        return {role: self[role] for role in roles if self[role]}

    def add(self, role: str, class_name: str, name: str) -> Node:
        """A new node, in place of any that had this role."""
        keep_alive()
        self.remove(role)
        node = slicer.mrmlScene.CreateNodeByClass(class_name)
        node.UnRegister(None)
        node.SetName(name)
        node.SetAttribute(_GROUP_KEY, self._identity)
        node.SetHideFromEditors(False)  # Slicer's Save dialog passes over hidden nodes
        slicer.mrmlScene.AddNode(node)
        self.state.set_node(f"{self.key}.{role}", node)
        tree = slicer.mrmlScene.GetSubjectHierarchyNode()
        folder = self._folder() or self._new_folder()
        tree.SetItemParent(item := tree.GetItemByDataNode(node) or tree.CreateItem(folder, node), folder)
        # The Data module deletes a folder from the top down.
        order = _removal_order(node)
        later = (each for each in _children(folder) if _removal_order(tree.GetItemDataNode(each)) > order)
        if before := next(later, None):
            tree.MoveItem(item, before)
        return node

    def remove(self, role: str) -> None:
        if node := self[role]:
            self.state.set_node(f"{self.key}.{role}", None)
            _remove_with_helpers(node)

    def release(self, role: str) -> None:
        """Take the node out of the group. It stays in the scene, as the user's own."""
        self[role].RemoveAttribute(_GROUP_KEY)
        self.state.set_node(f"{self.key}.{role}", None)

    def clear(self) -> None:
        with self.state.batch():
            nodes = self.nodes()
            for role in sorted(nodes, key=lambda role: _removal_order(nodes[role])):
                self.remove(role)
        tree = slicer.mrmlScene.GetSubjectHierarchyNode()
        # What the user has dragged into the folder is theirs, and keeps the folder alive.
        if (folder := self._folder()) and not tree.GetNumberOfItemChildren(folder):
            tree.RemoveItem(folder)

    def set_visible(self, role: str, visible: bool) -> None:
        node = self[role]
        for index in range(node.GetNumberOfDisplayNodes() if node else 0):
            node.GetNthDisplayNode(index).SetVisibility(visible)

    def _folder(self) -> int:
        tree = slicer.mrmlScene.GetSubjectHierarchyNode()
        items = _children(tree.GetSceneItemID(), at_any_depth=True)
        return next((item for item in items if tree.GetItemAttribute(item, _GROUP_KEY) == self._identity), 0)

    def _new_folder(self) -> int:
        tree = slicer.mrmlScene.GetSubjectHierarchyNode()
        folder = tree.CreateFolderItem(tree.GetSceneItemID(), self.title)
        tree.SetItemAttribute(folder, _GROUP_KEY, self._identity)
        return folder

    @property
    def _identity(self) -> str:
        return f"{self.state.parameter_node.GetAttribute('ModuleName')}.{self.key}"


def is_result(node: Node) -> bool:
    """Whether a module made this node, and may replace it."""
    return bool(node.GetAttribute(_GROUP_KEY))


def is_own(node: Node) -> bool:
    """Whether it is the user's, and so fit to be an input."""
    return not is_result(node)


def _removal_order(node: Node) -> list[bool]:
    """A sort key. Colour tables, transforms and sequences go last, since other nodes depend on them."""
    return [bool(node and node.IsA(name)) for name in _REMOVED_LAST]


def _children(folder: int, at_any_depth: bool = False) -> list[int]:
    items: list[int] = []
    slicer.mrmlScene.GetSubjectHierarchyNode().GetItemChildren(folder, items, at_any_depth)
    return items


def _remove_with_helpers(node: Node) -> None:
    helpers = [
        node.GetNthNodeReference(role, index)
        for role in ("display", "storage")
        for index in range(node.GetNumberOfNodeReferences(role))
    ]
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    if item := tree.GetItemByDataNode(node):
        tree.RemoveItem(item, False, False)  # the item alone: not its node, nor its children
    for each in [node, *reversed(helpers)]:  # when a display goes first, the Data module looks for its node's item
        if each and each.GetScene():
            slicer.mrmlScene.RemoveNode(each)
