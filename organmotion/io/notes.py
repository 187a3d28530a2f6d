"""How a reader says what it left out or assumed. The warning may go into a run folder, so it never holds a path."""

from collections.abc import Callable
from typing import TypeAlias

Warn: TypeAlias = Callable[[str], None]
