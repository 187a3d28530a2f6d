"""The settings of `segment_organs`."""

from dataclasses import dataclass

from organmotion.core.settings import Settings, setting


@dataclass(frozen=True)
class SegmentationSettings(Settings):
    modality: str = setting(
        "auto",
        "which of TotalSegmentator's models to run; a scan with air near -1000 is taken for CT",
        choices=("auto", "ct", "mr"),
    )
    resolution: str = setting(
        "auto",
        "fine (1.5 mm) takes up to an hour without a GPU, so fast (3 mm) is then chosen automatically",
        choices=("auto", "fine", "fast"),
    )
