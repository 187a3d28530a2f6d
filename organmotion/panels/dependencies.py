"""Find and install the packages that the library needs and Slicer does not bundle."""

import importlib.metadata
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import qt
import slicer.packaging
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from slicer.i18n import tr as _

from organmotion.core.errors import MissingPackageError

_REQUESTER = "OrganMotion"
_REQUIREMENTS_FILE = Path(__file__).parents[1] / "requirements.txt"
# Slicer and its other modules rely on these as they are, so pip may never replace them.
_BUNDLED = frozenset({
    "certifi", "cffi", "chardet", "charset-normalizer", "cryptography", "dicomweb-client", "highdicom", "idna", "numpy",
    "packaging", "pillow", "pip", "pydicom", "pyjpegls", "pyparsing", "python-dateutil", "requests", "scipy",
    "setuptools", "simpleitk", "six", "typing-extensions", "urllib3", "vtk", "wheel", "wrapt",
})  # fmt: skip
# The last numba for Intel Macs. It needs an older numpy than Slicer's, so both go in the private folder.
_INTEL_MAC_NUMBA = "numba==0.62.1"


def missing_packages() -> list[str]:
    """The names of the packages that are absent or too old."""
    return [requirement.name for requirement in _missing()]


def require_packages() -> None:
    if missing := missing_packages():
        message = _("OrganMotion needs these Python packages: {0}. Click Install at the top of its panel.")
        raise MissingPackageError(message.format(", ".join(missing)))


def install_packages(wheels: Path | None = None, extras: Sequence[str] = ()) -> bool:
    """Ask the user, then install what is missing, from the package index or a folder of wheels. False if declined."""
    if not (wanted := _missing(extras)):
        return True
    is_shared = _can_write(_slicer_folder())
    question = _("Install {0}, and the packages that they need, into {1}?")
    where = _("Slicer's Python") if is_shared else _private_prefix()
    if not slicer.util.confirmOkCancelDisplay(question.format(", ".join(each.name for each in wanted), where)):
        return False
    source = ["--no-index", f"--find-links={Path(wheels).resolve().as_uri()}"] if wheels else ["--prefer-binary"]
    apart = [each for each in wanted if each.name == "numba" and _is_intel_mac()]
    try:
        if together := [str(each) for each in wanted if each not in apart]:
            _install_beside_bundled([*source, *([] if is_shared else ["--prefix", str(_private_prefix())]), *together])
        if apart:
            target = ["--upgrade", "--target", str(private_folder())]
            slicer.packaging.pip_install([*source, *target, _INTEL_MAC_NUMBA], requester=_REQUESTER)
    except subprocess.CalledProcessError as error:
        remedy = (
            _("Check that {0} holds their wheels, and those that they need, for this system and Python.").format(wheels)
            if wheels
            else _("Check the network, or install from a folder of wheels.")
        )
        names = ", ".join(each.name for each in _missing(extras))
        raise MissingPackageError(_("Could not install {0}. {1}").format(names, remedy)) from error
    finally:
        importlib.invalidate_caches()
    return True


def private_folder() -> Path:
    """The user's own packages, for what cannot go in Slicer's Python. The worker looks here first, and Slicer last."""
    bases = dict.fromkeys(("base", "platbase"), str(_private_prefix()))
    return Path(sysconfig.get_path("purelib", sysconfig.get_preferred_scheme("prefix"), bases))


def use_private_folder() -> None:
    if (folder := str(private_folder())) not in sys.path:
        sys.path.append(folder)


def _private_prefix() -> Path:
    data = Path(qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation))
    return data / _REQUESTER / f"Slicer-{slicer.app.majorVersion}.{slicer.app.minorVersion}-{platform.machine()}"


def _slicer_folder() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _can_write(folder: Path) -> bool:
    """Whether a file can be made there. On Windows, `os.access` says yes to any folder, and `tempfile` hangs."""
    probe = folder / f".{uuid.uuid4().hex}"
    try:
        probe.touch()
        probe.unlink()
    except OSError:
        return False
    return True


def _is_intel_mac() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "x86_64")


def _missing(extras: Sequence[str] = ()) -> list[Requirement]:
    use_private_folder()
    wanted = [*slicer.packaging.load_requirements(_REQUIREMENTS_FILE), *map(Requirement, extras)]
    return [requirement for requirement in wanted if not slicer.packaging.pip_check(requirement)]


def _install_beside_bundled(arguments: list[str]) -> None:
    installed = {canonicalize_name(package.name or "") for package in importlib.metadata.distributions()}
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in sorted(installed & _BUNDLED)]
    with tempfile.TemporaryDirectory() as folder, _pip_seeing_private_folder():
        constraints = Path(folder) / "constraints.txt"
        constraints.write_text("\n".join(pins), encoding="utf-8")
        slicer.packaging.pip_install(arguments, constraints, requester=_REQUESTER)


@contextmanager
def _pip_seeing_private_folder() -> Iterator[None]:
    """Let pip see the private packages, or it would install them again over files in use."""
    before = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [before, str(_slicer_folder()), str(private_folder())]))
    try:
        yield
    finally:
        os.environ["PYTHONPATH"] = before
