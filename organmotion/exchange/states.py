"""Any Motion's states as files, each on its whole grid."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Protocol

from organmotion.core.checks import check_count
from organmotion.core.errors import SettingError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.exchange.settings import MAPS, ExportSettings
from organmotion.fields.warp import warp_structures
from organmotion.io.images import write_image
from organmotion.propagation.motion import ScanMotion, carried
from organmotion.runs.staging import check_free_space
from organmotion.runs.tables import write_table

MOST_STATES_UNASKED = 250


class Writer(Protocol):
    """A file format. Its methods run in a second thread. DVFs are given on its `field_grid`."""

    field_grid: Grid

    def reference(self, folder: Path, structures: Structures | None, dose: Image | None) -> None: ...

    def state(
        self, folder: Path, state: int, image: Image | None, structures: Structures | None, dose: Image | None
    ) -> None: ...

    def field(self, folder: Path, state: int, direction: str, field: Field) -> None: ...


def chosen_states(motion: Motion, settings: ExportSettings) -> Sequence[int]:
    if settings.states is None and len(motion) > MOST_STATES_UNASKED:
        raise SettingError(f"There are {len(motion)} states. Above {MOST_STATES_UNASKED}, choose some with `states`.")
    states = range(len(motion)) if settings.states is None else list(dict.fromkeys(settings.states))
    for state in states:
        check_count("A state", state, 0, len(motion) - 1)
    return states


def export_states(
    motion: Motion, dose: Image | None, settings: ExportSettings, writer: Writer, folder: Path, progress: Progress
) -> None:
    states, what = chosen_states(motion, settings), settings.what or ()
    maps = [name for name in MAPS if name in what]
    if lacking := [name for name in maps if name not in motion.maps]:
        raise SettingError(f"This run has no {lacking[0]}. Leave it out of `what`.")
    structures = motion.structures if "segmentation" in what and motion.structures.segments else None
    check_free_space(folder, _bytes_needed(motion, dose, len(states), what))
    write_table(folder / "states.csv", ("state", "time_s"), ((state, motion.times_s[state]) for state in states))
    with ThreadPoolExecutor(1) as thread:
        pending = [thread.submit(writer.reference, folder, structures, dose)]

        def write(method: Callable[..., None], *arguments: object) -> None:
            """One state is written while the next is computed, and no more wait in memory."""
            pending.append(thread.submit(method, folder, *arguments))
            while len(pending) > 2:
                pending.pop(0).result()

        for state in progress.steps(states):
            for name in maps:
                write(partial(_write_map, f"{name}_{state:03}", settings), motion.maps[name](state))
            if "forward" in what:
                write(writer.field, state, "forward", motion.forward(state).on(writer.field_grid))
            if not {"backward", "image", "segmentation"} & set(what):
                continue
            backward, grid = motion.backward(state), motion.grid_of(state)
            if "backward" in what:
                write(
                    writer.field,
                    state,
                    "backward",
                    backward.on(writer.field_grid if grid is motion.reference.grid else grid),
                )
            image = motion.image(state, backward) if "image" in what else None
            carry = carried if isinstance(motion, ScanMotion) else warp_structures
            moved = carry(structures, backward, grid) if structures and not settings.blind else None
            write(writer.state, state, image, moved, dose)
        for future in pending:
            future.result()


def _write_map(name: str, settings: ExportSettings, folder: Path, volume: Image) -> None:
    write_image(volume, folder / f"{name}{'.nii' if settings.format == 'nifti' else '.nrrd'}")


def _bytes_needed(motion: Motion, dose: Image | None, n_states: int, what: Collection[str]) -> int:
    n_voxels = motion.reference.grid.n_voxels
    image, field = max(motion.reference.array.nbytes, 2 * n_voxels), 12 * n_voxels
    labels = sum(layer.nbytes for layer in motion.structures.layers) // 10  # compressed, or as contours
    dose_bytes = 4 * dose.grid.n_voxels if dose else 0
    sizes = {"image": image, "segmentation": labels, "forward": field, "backward": field, "dose": dose_bytes}
    return image + labels + dose_bytes + n_states * sum(sizes.get(content, 4 * n_voxels) for content in set(what))
