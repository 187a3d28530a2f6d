"""A registration that a result depends on, kept so that the user can inspect it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.runs.formats import FIELD, IMAGE, Format


@dataclass(frozen=True, eq=False)
class RegistrationCheck:
    """reference(x) should look like moving(x + field(x))."""

    moving: Image
    field: Field

    @cached_property
    def jacobian(self) -> Image:
        """The DVF's Jacobian determinant. It is saved too, because computing it needs numba."""
        return self.field.jacobian()

    def write(self, folder: Path) -> None:
        IMAGE.write(self.jacobian, folder / "check_jacobian.nrrd")
        IMAGE.write(self.moving, folder / "check_moving.nrrd")
        FIELD.write(self.field, folder / "check_field.nrrd")


def _read(path: Path) -> RegistrationCheck:
    check = RegistrationCheck(IMAGE.read(path.with_name("check_moving.nrrd")), FIELD.read(path))
    vars(check)["jacobian"] = IMAGE.read(path.with_name("check_jacobian.nrrd"))
    return check


CHECK = Format(_read, lambda check, path: check.write(path.parent))
"""Three files. A result names one of them: `stored("check_field.nrrd", CHECK)`."""
