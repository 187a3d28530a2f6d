"""Nodes against what Slicer's own readers and writers make of the same data."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from organmotion.core import planar_contours
from organmotion.core.cine import Cine
from organmotion.core.errors import InputError, OrganMotionWarning
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.scene.cines import add_cine, cine_of
from organmotion.scene.markups import POINT_LIST, points_of, set_points
from organmotion.scene.meshes import mask_mesh, vertices_mm
from organmotion.scene.segmentations import (
    PLANAR_CONTOURS,
    SEGMENTATION,
    find_segment,
    mask_of,
    segment_called,
    segment_names,
    set_structures,
    structures_of,
)
from organmotion.scene.tables import TABLE, set_table, table_of
from organmotion.scene.transforms import TRANSFORM, resampling_field_of, set_backward, set_forward
from organmotion.scene.volumes import SCALAR_VOLUME, dose_of, image_of, set_dose, set_image, set_voxels

RAS = np.array([-1, -1, 1])


def ball(grid, offset_mm=(0, 0, 0), radius_mm=9):
    return np.linalg.norm(grid.points_mm() - grid.centre_mm - offset_mm, axis=-1) < radius_mm


def centroid(image):
    return image.grid.points_mm(image.array > image.array.max() / 2).mean(axis=0)


@pytest.fixture(params=["linear", "warp"])
def shift(request, new, grid):
    """A parent that moves things by (4, -3, 2) mm in LPS."""
    if request.param == "warp":
        wide = grid.isotropic_around(grid.corners_mm, 10, 30)
        return set_forward(new(TRANSFORM), Field(np.broadcast_to((4, -3, 2), (*wide.shape, 3)), wide))
    transform = vtk.vtkTransform()
    transform.Translate(-4, 3, 2)
    node = new("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(transform.GetMatrix())
    return node


def test_a_volume_that_slicer_read_is_the_image_that_was_written(host, grid, tmp_path):
    image = Image(np.random.default_rng(0).integers(0, 99, grid.shape, np.int16), grid)
    sitk.WriteImage(image.to_sitk(), tmp_path / "a.nrrd")
    read = image_of(slicer.util.loadVolume(str(tmp_path / "a.nrrd")))
    assert read.grid.matches(grid)
    assert np.array_equal(read.array, image.array)


def test_a_volume_that_slicer_wrote_is_the_image_that_was_shown(new, grid, tmp_path):
    image = Image(np.random.default_rng(0).random(grid.shape, np.float32), grid)
    slicer.util.saveNode(set_image(new(SCALAR_VOLUME), image), str(tmp_path / "a.nrrd"))
    written = Image.from_sitk(sitk.ReadImage(tmp_path / "a.nrrd"))
    assert written.grid.matches(grid)
    assert np.array_equal(written.array, image.array)


def test_a_volume_without_an_image_is_refused_by_name(new):
    with pytest.raises(InputError, match="'Blank' holds no image"):
        image_of(new(SCALAR_VOLUME, "Blank"))


def test_volumes_segments_and_points_follow_their_parent_transform(new, grid, shift):
    mask = ball(grid)
    volume = set_image(new(SCALAR_VOLUME), Image(mask * np.float32(100), grid))
    segmentation = set_structures(new(SEGMENTATION), Structures.from_masks([("ball", mask)], grid))
    points = set_points(new(POINT_LIST), grid.centre_mm)
    for node in (volume, segmentation, points):
        node.SetAndObserveTransformNodeID(shift.GetID())
    expected = grid.centre_mm + np.array([4, -3, 2])
    assert centroid(image_of(volume)) == pytest.approx(expected, abs=0.5)
    fine = grid.isotropic_around(grid.corners_mm, 1)
    assert centroid(mask_of(segmentation, "ball", fine)) == pytest.approx(expected, abs=1.5)
    assert points_of(points)[0] == pytest.approx(expected, abs=0.01)


def test_overlapping_segments_stay_whole_both_ways(new, grid):
    masks = {"a": ball(grid), "b": ball(grid, (5, 0, 0)), "empty": np.zeros(grid.shape, bool)}
    node = set_structures(new(SEGMENTATION), Structures.from_masks(masks.items(), grid))
    volume = set_image(new(SCALAR_VOLUME), Image(np.zeros(grid.shape, np.uint8), grid))
    back = structures_of(node, grid)
    for name, mask in masks.items():
        assert np.array_equal(back.mask(name).array, mask)
        assert np.array_equal(slicer.util.arrayFromSegmentBinaryLabelmap(node, name, volume) > 0, mask)


def test_a_segmentation_on_another_grid_is_resampled(new, grid):
    other = Grid((50, 50, 50), origin_mm=grid.centre_mm - 25)
    node = set_structures(new(SEGMENTATION), Structures.from_masks([("ball", ball(other))], other))
    mask = mask_of(node, "ball", grid).array
    assert ball(grid, radius_mm=7.2)[~mask].sum() == mask[~ball(grid, radius_mm=10.8)].sum() == 0


def test_a_segment_held_as_a_surface_is_converted_without_changing_the_node(new, grid):
    sphere = vtk.vtkSphereSource(center=grid.centre_mm * RAS, radius=9, theta_resolution=60, phi_resolution=60)
    sphere.Update()
    node = new(SEGMENTATION)
    node.SetSourceRepresentationToClosedSurface()
    segment = node.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "ball")
    assert (mask_of(node, segment, grid).array != ball(grid)).sum() < 0.03 * ball(grid).sum()
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")


@pytest.mark.parametrize("across", [0, 1, 2])
def test_planar_contours_are_filled_with_their_holes_along_any_axis(new, grid, across):
    def square(low, high, height):
        corners = [(low, low), (high, low), (high, high), (low, high)]
        return grid.to_mm(np.insert(corners, across, height, axis=1))

    contours = [square(*side, height) for height in (4, 5, 6) for side in ((2.5, 12.5), (5.5, 8.5))]
    lines = vtk.vtkPolyData(points=vtk.vtkPoints(), lines=vtk.vtkCellArray())
    for contour in [*contours, grid.to_mm([(1, 1, 1), (2, 1, 1)])]:
        ids = [lines.GetPoints().InsertNextPoint(point * RAS) for point in contour]
        lines.GetLines().InsertNextCell(len(ids), ids)
    segment = slicer.vtkSegment()
    segment.AddRepresentation(PLANAR_CONTOURS, lines)
    node = new(SEGMENTATION)
    node.GetSegmentation().SetSourceRepresentationName(PLANAR_CONTOURS)
    node.GetSegmentation().AddSegment(segment, "ring")

    expected = np.zeros(grid.shape, bool)
    planes = np.moveaxis(expected, 2 - across, 0)
    planes[4:7, 3:13, 3:13] = True
    planes[:, 6:9, 6:9] = False
    assert np.array_equal(mask_of(node, "ring", grid).array, expected)


def test_one_segment_of_odd_planar_contours_holds_up_only_those_who_need_it(new, grid):
    node = new(SEGMENTATION)
    node.GetSegmentation().SetSourceRepresentationName(PLANAR_CONTOURS)
    square = np.array([(2.5, 2.5), (12.5, 2.5), (12.5, 12.5), (2.5, 12.5)])
    for name, axes in (("good", [2]), ("crossed", [0, 2])):
        lines = vtk.vtkPolyData(points=vtk.vtkPoints(), lines=vtk.vtkCellArray())
        for axis in axes:
            ids = [lines.GetPoints().InsertNextPoint(p * RAS) for p in grid.to_mm(np.insert(square, axis, 5, axis=1))]
            lines.GetLines().InsertNextCell(len(ids), ids)
        segment = slicer.vtkSegment()
        segment.AddRepresentation(PLANAR_CONTOURS, lines)
        node.GetSegmentation().AddSegment(segment, name)
    with pytest.warns(OrganMotionWarning, match="crossed: It is left empty"):
        assert structures_of(node, grid).mask("good").array.sum() == 100
    with pytest.raises(InputError, match=r"crossed: .*parallel"):
        mask_of(node, "crossed", grid)


def test_a_segment_that_slicer_named_after_a_file_loses_the_patients_name(new, grid):
    node = new(SEGMENTATION)
    node.GetSegmentation().AddEmptySegment("drawn", "My own words")
    stem, mask = "Doe_Jane_7654321_stomach", Image(ball(grid, radius_mm=9).astype(np.uint8), grid)
    storage = new("vtkMRMLVolumeArchetypeStorageNode")
    labels = new("vtkMRMLLabelMapVolumeNode", stem)
    labels.SetAndObserveStorageNodeID(storage.GetID())
    set_voxels(labels, mask.array, grid)
    slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(labels, node)
    assert node.GetSegmentation().GetNthSegment(1).GetName() == stem
    assert list(structures_of(node, grid).names) == ["My own words", "stomach"]
    assert find_segment(node, stem) == segment_called(node, "stomach") != ""


def test_planar_contours_need_not_lie_in_the_slices_of_the_grid(grid):
    turn = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    circles = [
        grid.centre_mm + np.column_stack([r * np.cos(turn), r * np.sin(turn), np.full(90, z)])
        for z in np.arange(-11.5, 12)
        for r in [np.sqrt(144 - z**2)]
    ]
    mask, truth = planar_contours.filled(circles, grid), ball(grid, radius_mm=12)
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.95


def test_segments_are_found_by_meaning_and_repeated_names_are_told_apart(new):
    node = new(SEGMENTATION)
    for key, name in enumerate(["Stomach_PRV", "Bowel_Large", "cyst", "cyst"]):
        node.GetSegmentation().AddEmptySegment(f"id{key}", name)
    assert (segment_called(node, "colon"), segment_called(node, "stomach")) == ("id1", "")
    assert segment_names(node)["id3"] == "cyst (2)"
    assert find_segment(node, "large bowel") == "id1"
    with pytest.raises(InputError, match="The segments are: Stomach_PRV, Bowel_Large"):
        find_segment(node, "liver")


def test_points_are_ras_in_the_scene(new):
    node = set_points(new(POINT_LIST), np.array([[1.0, 2, 3]]))
    assert tuple(node.GetNthControlPointPosition(0)) == (-1, -2, 3)
    assert points_of(node).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_field_moves_points_as_it_does_in_the_library_and_not_beyond_its_grid(new, grid, mirror):
    grid = Grid(grid.size, grid.spacing_mm, grid.origin_mm, grid.axes * (1, 1, mirror))
    random = np.random.default_rng(0)
    field = Field(random.normal(size=(*grid.shape, 3)), grid)
    forward, backward = set_forward(new(TRANSFORM), field), set_backward(new(TRANSFORM), field)
    for point in [*grid.to_mm(random.uniform(-0.5, np.array(grid.size) - 0.5, (20, 3))), grid.to_mm((-3, 5, 5))]:
        expected = pytest.approx((point + field.at(point, outside=0)) * RAS, abs=1e-3)
        assert forward.GetTransformToParent().TransformPoint(point * RAS) == expected
        assert backward.GetTransformFromParent().TransformPoint(point * RAS) == expected


def test_a_field_file_that_slicer_loaded_as_a_transform_is_the_same_field(host, grid, tmp_path):
    field = Field(0.05 * (grid.points_mm() - grid.centre_mm)[..., ::-1] + (1, 2, 3), grid)
    sitk.WriteImage(field.to_sitk(), tmp_path / "field.nrrd")
    loaded = resampling_field_of(slicer.util.loadTransform(str(tmp_path / "field.nrrd")), grid)
    assert loaded.vectors_mm == pytest.approx(field.vectors_mm, abs=1e-3)


def test_a_loaded_field_is_unknown_beyond_its_grid_as_its_file_is(host, grid, tmp_path):
    part = grid.crop((slice(2, 9), slice(3, 12), slice(4, 20)))
    sitk.WriteImage(Field(np.full((*part.shape, 3), 2.0), part).to_sitk(), tmp_path / "field.nrrd")
    loaded = resampling_field_of(slicer.util.loadTransform(str(tmp_path / "field.nrrd")), grid)
    assert loaded.at(part.centre_mm) == pytest.approx([2, 2, 2], abs=1e-3)
    assert loaded.known_on(grid).sum() == 7 * 9 * 16


def test_a_cine_in_the_scene_is_refused_for_a_nan_as_its_file_is(host):
    frames = np.ones((3, 1, 5, 4), np.float32)
    sequence = add_cine(Cine(frames, Grid((4, 5, 1)), np.arange(3) / 4, ""), "Cine")
    slicer.util.arrayFromVolume(sequence.GetNthDataNode(1))[0, 2, 2] = np.nan
    with pytest.raises(InputError, match="not numbers"):
        cine_of(sequence)


def test_a_transform_resamples_against_the_way_that_it_moves_things_and_takes_in_its_parent(new, grid, shift):
    assert resampling_field_of(shift, grid).vectors_mm == pytest.approx(
        np.tile((-4, 3, -2), (*grid.shape, 1)), abs=1e-2
    )
    turn, child = vtk.vtkTransform(), new(TRANSFORM)
    turn.RotateX(90)  # takes A to S: in LPS, (x, y, z) to (x, z, -y)
    child.SetMatrixTransformToParent(turn.GetMatrix())
    child.SetAndObserveTransformNodeID(shift.GetID())
    x, y, z = np.moveaxis(grid.points_mm() - (4, -3, 2), -1, 0)
    expected_mm = np.stack([x, -z, y], axis=-1) - grid.points_mm()
    assert resampling_field_of(child, grid).vectors_mm == pytest.approx(expected_mm, abs=1e-2)


def test_the_surface_of_a_mask_lies_on_its_boundary(host, grid):
    radii = np.linalg.norm(vertices_mm(mask_mesh(Image(ball(grid, radius_mm=12), grid))) - grid.centre_mm, axis=1)
    assert radii == pytest.approx(12, abs=1)


def test_a_table_keeps_numbers_as_numbers(new):
    rows = [["=A1", 1.5], ["colon", 2.0]]
    assert table_of(set_table(new(TABLE), ["name", "mm"], rows)) == (["name", "mm"], rows)


def test_a_dose_node_is_in_gy_if_it_was_read_as_one_or_its_name_states_its_unit():
    image = Image(np.full((3, 4, 5), 140, np.float32), Grid((5, 4, 3)))
    plain, marked = (slicer.mrmlScene.AddNewNodeByClass(SCALAR_VOLUME, "Plan #2") for _ in range(2))
    assert dose_of(set_dose(marked, image)).array.max() == 140
    with pytest.raises(InputError, match=r"Plan #2: .*may be in cGy"):
        dose_of(set_image(plain, image))
    plain.SetName("Plan #2#cGy")
    assert dose_of(plain).array.max() == pytest.approx(1.4)
