"""The settings of fitting surrogate models, and of tracking a later cine with one."""

from dataclasses import dataclass

from organmotion.core.settings import Settings, setting
from organmotion.signals.names import WINDOWS_MM

FEWEST_BUILDING, FEWEST_TEST = 24, 6
FEWEST_BUILDING_VOLUMES, FEWEST_TEST_VOLUMES = 12, 4
MOST_BUILDING = 2000
PAPER_BUILDING = 80
_LENGTH, _WIDTH = (20, 300), (4, 100)
_CROP = "wrap-around to trim from the {} of the motion cine, as it is viewed"


def fewest_frames(is_3d: bool) -> tuple[int, int]:
    """The least number of frames, or of volumes, in the building set and in the test set."""
    return (FEWEST_BUILDING_VOLUMES, FEWEST_TEST_VOLUMES) if is_3d else (FEWEST_BUILDING, FEWEST_TEST)


@dataclass(frozen=True)
class SurrogateMethodSettings(Settings):
    """The settings that suit any cine."""

    preset: str = setting(
        "default",
        "the default regularises, and trains on the whole building set; the paper's method trains on a few frames",
        choices=("default", "paper"),
    )
    build_frames: int = setting(
        0,
        "how many first frames build and rank the models; the rest test them. By default at least 30 s and eight "
        "breaths, or 80 frames in the paper preset, or 60% of the volumes",
        (FEWEST_BUILDING_VOLUMES, MOST_BUILDING),
    )
    training_frames: int = setting(10, "how many of the building frames the paper preset trains on", (6, 20))
    sliding: bool = setting(True, "let the sliding region move along the body wall")
    grid_spacing_mm: float = setting(10.0, "between the registration's control points, in a slice", (5, 40))
    volume_grid_spacing_mm: float = setting(16.0, "between the registration's control points, in volumes", (10, 60))
    diaphragm_length_mm: float = setting(WINDOWS_MM["diaphragm"][0], "how far the diaphragm is searched for", _LENGTH)
    diaphragm_width_mm: float = setting(WINDOWS_MM["diaphragm"][1], "how wide a piece of diaphragm is followed", _WIDTH)
    skin_length_mm: float = setting(WINDOWS_MM["skin"][0], "how far the skin is searched for", _LENGTH)
    skin_width_mm: float = setting(WINDOWS_MM["skin"][1], "how wide a piece of skin is followed", _WIDTH)
    crop_left_mm: float = setting(0.0, _CROP.format("left"), (0, 500))
    crop_right_mm: float = setting(0.0, _CROP.format("right"), (0, 500))
    crop_top_mm: float = setting(0.0, _CROP.format("top"), (0, 500))
    crop_bottom_mm: float = setting(0.0, _CROP.format("bottom"), (0, 500))

    @property
    def is_paper(self) -> bool:
        return self.preset == "paper"

    def window_mm(self, kind: str) -> tuple[float, float]:
        return getattr(self, f"{kind}_length_mm"), getattr(self, f"{kind}_width_mm")

    @property
    def volume_voxel_mm(self) -> float:
        """Volumes are shrunk to this voxel size, since the registration uses no finer one."""
        return self.volume_grid_spacing_mm / 5


@dataclass(frozen=True)
class _Timing(Settings):
    frame_interval_s: float | None = setting(None, "between the frames of one slice; it overrules the cine's own times")
    signal_offset_s: float = setting(0.0, "the cine's time at the external signals' time 0")


@dataclass(frozen=True)
class SurrogateSettings(_Timing, SurrogateMethodSettings):
    """The settings of `fit_surrogate_model`: the method's, and those of one recording. Frames are counted from 0."""

    plane: str | None = setting(None, "which of the cine's planes gives the signals: sagittal, coronal, or a number")
    motion_plane: str | None = setting(None, "which plane is modelled")
    motion_delay_s: float | None = setting(None, "how much later than the cine the motion starts", (-86_400, 86_400))
    volume_interval_s: float | None = setting(None, "between the volumes; it overrules their own times")
    reference_frame: int | None = setting(
        None, "the motion frame that masks and contours are drawn on. Contours need it; otherwise a typical end-exhale"
    )
    points_frame: int | None = setting(
        None, "the cine's frame that the points were placed on. By default the one nearest in time to the reference"
    )
    exclude: tuple[int, ...] = setting((), "motion frames to leave out, such as 40-42,77")


@dataclass(frozen=True)
class TrackingSettings(_Timing):
    """The settings of `apply_surrogate_model`."""

    model: str | None = setting(None, "the name of a model in the ranking. By default the best")
    follow: bool = setting(True, "follow a baseline shift, and correct the model with each frame near the contours")
