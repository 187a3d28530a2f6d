"""Any Motion's states as files, on the reference's whole grid."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from organmotion.core.checks import check_choice, check_count
from organmotion.core.errors import SettingError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.fields.warp import warp_structures
from organmotion.io.images import PathLike
from organmotion.runs.staging import check_free_space, new_result_folder
from organmotion.runs.tables import write_table

CONTENTS = ("image", "segmentation", "forward", "backward", "dose")
MOST_STATES_UNASKED = 250
Write: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class Selection:
    """What to export. A blind export holds nothing from which the motion could be read off but the images."""

    states: Sequence[int] | None
    what: Collection[str]
    blind: bool = False
    dose: Image | None = None

    def __post_init__(self) -> None:
        for content in self.what:
            check_choice("content", content, CONTENTS)
        if self.blind and {"forward", "backward"} & set(self.what):
            raise SettingError("A blind export holds no field. Leave out --blind, or forward and backward.")
        if "dose" in self.what and self.dose is None:
            raise SettingError("The run holds no dose. Give one with --dose.")


class Writer(Protocol):
    """A file format. Each method returns the writing to do, which runs in another thread."""

    def reference(self, folder: Path, structures: Structures | None, dose: Image | None) -> Write: ...

    def state(
        self, folder: Path, state: int, image: Image | None, structures: Structures | None, dose: Image | None
    ) -> Write: ...

    def field(self, folder: Path, state: int, direction: str, field: Field) -> Write: ...


def export_states(
    motion: Motion, out: PathLike, selection: Selection, writer: Writer, overwrite: bool, progress: Progress
) -> None:
    if selection.states is None and len(motion) > MOST_STATES_UNASKED:
        raise SettingError(f"There are {len(motion)} states. Above {MOST_STATES_UNASKED}, choose some with --states.")
    states = range(len(motion)) if selection.states is None else list(dict.fromkeys(selection.states))
    for state in states:
        check_count("A state", state, 0, len(motion) - 1)

    with new_result_folder(out, "export", overwrite=overwrite) as folder, progress.stage("Exporting", until=1):
        check_free_space(folder, _bytes_needed(motion, len(states), selection))
        write_table(folder / "states.csv", ("state", "time_s"), ((int(i), motion.times_s[i]) for i in states))
        # One state is written while the next is computed, and no more wait in memory.
        with ThreadPoolExecutor(1) as thread:
            pending: list[Future[object]] = []
            for write in _writes(motion, progress.steps(states), selection, writer, folder):
                pending.append(thread.submit(write))
                while len(pending) > 2:
                    pending.pop(0).result()
            for future in pending:
                future.result()


def _writes(
    motion: Motion, states: Iterator[int], selection: Selection, writer: Writer, folder: Path
) -> Iterator[Write]:
    what, grid = selection.what, motion.reference.grid
    structures = motion.structures if "segmentation" in what and motion.structures.segments else None
    dose = selection.dose if "dose" in what else None
    yield writer.reference(folder, structures, dose)
    for state in map(int, states):
        if "forward" in what:
            yield writer.field(folder, state, "forward", motion.forward(state))
        if not {"backward", "image", "segmentation"} & set(what):
            continue
        backward = motion.backward(state)
        if "backward" in what:
            yield writer.field(folder, state, "backward", backward)
        image = motion.image(state, backward) if "image" in what else None
        moved = warp_structures(structures, backward, grid) if structures and not selection.blind else None
        yield writer.state(folder, state, image, moved, dose)


def _bytes_needed(motion: Motion, n_states: int, selection: Selection) -> int:
    n_voxels = motion.reference.grid.n_voxels
    image, field = max(motion.reference.array.nbytes, 2 * n_voxels), 12 * n_voxels
    labels = sum(layer.nbytes for layer in motion.structures.layers) // 10  # compressed, or as contours
    dose = 4 * selection.dose.grid.n_voxels if selection.dose else 0
    sizes = {"image": image, "segmentation": labels, "forward": field, "backward": field, "dose": dose}
    return image + labels + dose + n_states * sum(sizes[content] for content in set(selection.what))
