"""The settings of `train_network`."""

from dataclasses import dataclass

from organmotion.core.errors import SettingError
from organmotion.core.settings import Settings, setting

NETWORKS = ("voxelmorph", "prorseg")
STRIDE = 8
"""The networks' coarsest cells are this many voxels wide, so their input is a multiple of it."""
MAX_LABELS = 8
DEFAULT_MINUTES = 20.0
ARCHITECTURE = ("spacing_mm", "features", "derivatives", "refinements")
"""The settings that cannot change when weights are trained further."""


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The defaults suit minutes on a CPU. The image loss has the weight 1."""

    method: str = setting("voxelmorph", "the network", choices=NETWORKS)
    minutes: float | None = setting(
        None, f"how long to train; by default {DEFAULT_MINUTES:g}, or what a checkpoint has left", (0.01, 100_000)
    )
    steps: int | None = setting(None, "train for so many steps instead, which gives a repeatable result", (1, 10**8))
    true_fields: bool = setting(False, "also learn from the twins' true DVFs, unlike the published methods")
    device: str = setting("auto", "cpu, cuda or cuda:N; auto takes a GPU if there is one")
    spacing_mm: float = setting(3.0, "the voxel size that the network works at", (1, 8))
    features: int = setting(32, "the channels in a layer", (8, 128))
    derivatives: bool = setting(True, "give the network the images' derivatives, from which it learns much sooner")
    refinements: int = setting(3, "ProRSeg's recurrent steps", (1, 12))
    patch_voxels: int = setting(32, f"the side of a training patch, a multiple of {STRIDE}", (2 * STRIDE, 192))
    batch: int = setting(2, "the patches in a step", (1, 64))
    learning_rate: float = setting(2e-3, "Adam's peak learning rate", (1e-6, 0.1))
    smoothness_weight: float = setting(0.3, "the weight of the DVF's smoothness loss", (0, 100))
    label_weight: float = setting(1.0, "the weight of the labels' Dice loss", (0, 100))
    seed: int = setting(0, "the seed of the initial weights and the patches", (0, 2**32))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patch_voxels % STRIDE:
            raise SettingError(f"`patch_voxels` must be a multiple of {STRIDE}, not {self.patch_voxels}.")
        if self.minutes and self.steps:
            raise SettingError("Give `minutes` or `steps`, not both.")
