"""A registration that a result rests on, kept so that the user can inspect it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.io.fields import write_field
from organmotion.io.images import write_image


@dataclass(frozen=True, eq=False)
class RegistrationCheck:
    """reference(x) should look like moving(x + field(x))."""

    moving: Image
    field: Field

    def write(self, folder: Path) -> None:

        write_image(self.field.jacobian(), folder / "check_jacobian.nrrd")
        write_image(self.moving, folder / "check_moving.nrrd")
        write_field(self.field, folder / "check_field.nrrd")
