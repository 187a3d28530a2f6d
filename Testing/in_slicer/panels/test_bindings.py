import pytest
import slicer

from organmotion.panels.bindings import Bindings
from organmotion.scene.state import State

VOLUME = "vtkMRMLScalarVolumeNode"


@pytest.fixture
def state():
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScriptedModuleNode")
    return State(lambda: node, {})


@pytest.fixture
def selector(state):
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes, selector.noneEnabled = [VOLUME], True
    selector.setMRMLScene(slicer.mrmlScene)
    Bindings(state).node(selector, "dose")
    return selector


def test_deleting_the_chosen_node_does_not_choose_its_neighbour(host, state, selector):
    dose, other = (slicer.mrmlScene.AddNewNodeByClass(VOLUME) for _ in range(2))
    host.choose(selector, dose)
    assert state.node("dose") is dose
    slicer.mrmlScene.RemoveNode(dose)
    assert selector.currentNode() is other  # as the real selector does
    assert state.node("dose") is None


def test_adding_a_scene_keeps_the_choice(host, state, selector):
    host.choose(selector, dose := slicer.mrmlScene.AddNewNodeByClass(VOLUME))
    slicer.mrmlScene.StartState(slicer.mrmlScene.ImportState)
    slicer.mrmlScene.EndState(slicer.mrmlScene.ImportState)
    assert selector.currentNode() is None  # as the real selector does
    assert state.node("dose") is dose


def test_the_user_can_choose_none(host, state, selector):
    host.choose(selector, slicer.mrmlScene.AddNewNodeByClass(VOLUME))
    host.choose(selector, None)
    assert state.node("dose") is None


def test_after_an_arrow_key_to_a_refused_node_the_selector_shows_the_one_in_use(host, state):
    used, _refused = (slicer.mrmlScene.AddNewNodeByClass(VOLUME) for _ in range(2))
    selector, edits = slicer.qMRMLNodeComboBox(), []
    selector.nodeTypes, selector.noneEnabled = [VOLUME], True
    selector.setMRMLScene(slicer.mrmlScene)
    bind = Bindings(state, lambda: edits.append(True))
    bind.selector(selector, lambda: used, lambda node: None)
    bind.update_controls()
    host.arrow_down(selector)
    assert edits and selector.currentNode() is not used
    bind.update_controls()
    assert selector.currentNode() is used


def test_a_selector_shows_the_node_in_use_even_if_it_would_not_offer_it(host, state):
    offered, other, _left_out = (slicer.mrmlScene.AddNewNodeByClass(VOLUME, name) for name in "abc")
    selector, bind = slicer.qMRMLNodeComboBox(), Bindings(state)
    selector.nodeTypes = [VOLUME]
    selector.setMRMLScene(slicer.mrmlScene)
    bind.node(selector, "dose", lambda node: node is offered)
    other.SetHideFromEditors(True)
    state.set_node("dose", other)
    bind.update_controls()
    assert host.listed(selector) == ["a", "b"] and selector.currentNode() is other
