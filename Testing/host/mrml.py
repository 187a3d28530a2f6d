"""The MRML scene and the module logics, set up as the application does at start."""

import slicer
import vtk
from PySide6.QtCore import qCritical

_LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "Units": slicer.vtkSlicerUnitsLogic,
    "Cameras": slicer.vtkSlicerCamerasModuleLogic,
    "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Models": slicer.vtkSlicerModelsLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
    "Transforms": slicer.vtkSlicerTransformLogic,
    "Sequences": slicer.vtkSlicerSequencesLogic,
    "Tables": slicer.vtkSlicerTablesLogic,
    "Plots": slicer.vtkSlicerPlotsLogic,
}


class Core:
    def __init__(self, home):
        self.scene = slicer.vtkMRMLScene()
        crosshair = slicer.vtkMRMLCrosshairNode()
        crosshair.SetCrosshairName("default")
        self.scene.AddNode(crosshair)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene)

        _write_generic_colours(home / "share" / "ColorFiles" / "GenericColors.txt")
        self.application_logic = slicer.vtkSlicerApplicationLogic()
        self.application_logic.SetHomeDirectory(str(home))
        self.application_logic.SetShareDirectory("share")
        self.application_logic.SetTemporaryPath(str(home / "temporary"))
        self.application_logic.SetMRMLScene(self.scene)
        self.application_logic.SetSliceLogics(vtk.vtkCollection())
        self.application_logic.SetViewLogics(vtk.vtkCollection())

        self._remote_io, self._data_io = slicer.vtkMRMLRemoteIOLogic(), slicer.vtkDataIOManagerLogic()
        self._remote_io.SetMRMLScene(self.scene)
        self._remote_io.GetCacheManager().SetRemoteCacheDirectory(str(home / "cache"))
        self._data_io.SetMRMLApplicationLogic(self.application_logic)
        self._data_io.SetAndObserveDataIOManager(self._remote_io.GetDataIOManager())
        self.application_logic.SetMRMLSceneDataIO(self.scene, self._remote_io, self._data_io)

        self.logics = {name: logic_class() for name, logic_class in _LOGICS.items()}
        self.application_logic.SetColorLogic(self.logics["Colors"])
        for name, logic in self.logics.items():
            logic.SetMRMLApplicationLogic(self.application_logic)
            self.application_logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)
        self.logics["Colors"].AddDefaultColorNodes()
        self.scene.AddObserver(self.scene.NodeAddedEvent, _list_in_data_tree)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, _drop_from_data_tree)
        for event in (self.scene.EndImportEvent, self.scene.EndCloseEvent, self.scene.EndBatchProcessEvent):
            self.scene.AddObserver(event, _merge_data_trees, 10.0)


# In the application, the subject hierarchy's Qt plug-ins keep the tree in step with the scene.
@vtk.calldata_type(vtk.VTK_OBJECT)
def _list_in_data_tree(scene, event, node):
    shown = node.IsA("vtkMRMLDisplayableNode") or node.IsA("vtkMRMLTableNode")
    if shown and not node.GetHideFromEditors() and not scene.IsImporting():
        tree = scene.GetSubjectHierarchyNode()
        tree.CreateItem(tree.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _drop_from_data_tree(scene, event, node):
    if not scene.IsClosing() and not node.IsA("vtkMRMLSubjectHierarchyNode"):
        if node.IsA("vtkMRMLSegmentationDisplayNode"):
            _update_segment_items(scene, node.GetDisplayableNode())
        tree = scene.GetSubjectHierarchyNode()
        if item := tree.GetItemByDataNode(node):
            tree.RemoveItem(item, False, False)


def _update_segment_items(scene, segmentation):
    """The segmentations plug-in does this whenever a display changes, and needs the segmentation's item."""
    if segmentation and not scene.GetSubjectHierarchyNode().GetItemByDataNode(segmentation):
        qCritical(f"Failed to find the subject hierarchy item of the segmentation {segmentation.GetName()}")


def _merge_data_trees(scene, event):
    slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy(scene)


def _write_generic_colours(path):
    """MRML needs this table, which the application ships and the wheel does not."""
    colours = vtk.vtkColorSeries()
    colours.SetColorScheme(vtk.vtkColorSeries.BREWER_QUALITATIVE_SET3)
    rows = [f"{i} {i} {' '.join(map(str, colours.GetColorRepeating(i)))} 255" for i in range(1, 256)]
    path.parent.mkdir(parents=True)
    path.write_text("\n".join(["0 Background 0 0 0 0", *rows, ""]))
