"""Opening raw radial data: ISMRMRD, Siemens twix or a BART array."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from organmotion.core.errors import InputError, naming
from organmotion.io.images import PathLike
from organmotion.io.kspace.options import RawOptions
from organmotion.io.kspace.scan import RawScan

READERS = {".dat": "twix", ".cfl": "bart", ".hdr": "bart"}
READERS |= dict.fromkeys((".h5", ".hdf5", ".mrd", ".ismrmrd"), "ismrmrd")
_STREAM_HEADER_ID = b"\x03\x00"


@contextmanager
def open_raw(path: PathLike, options: RawOptions | None = None) -> Iterator[RawScan]:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'missing'}. Give a file of raw radial data.")
    if not (name := READERS.get(path.suffix.lower())):
        raise InputError(f"{path} is not raw data by its ending. Give ISMRMRD (.h5, .mrd), twix (.dat) or BART (.cfl).")
    with path.open("rb") as file:
        name = "stream" if path.suffix.lower() == ".mrd" and file.read(2) == _STREAM_HEADER_ID else name
    reader = import_module(f"organmotion.io.kspace.{name}")
    with ExitStack() as files:
        try:
            with naming(path):
                scan = getattr(reader, f"read_{name}")(path, options or RawOptions(), files)
        except (OSError, ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, SyntaxError) as error:
            raise InputError(
                f"{path} cannot be read: it is truncated, damaged, or not {reader.TITLE} ({error}). Copy it again."
            ) from error
        yield scan
