"""Who is told when a kernel compiles. This module imports no numba."""

from collections.abc import Callable

compiling_listeners: list[Callable[[bool], None]] = []
"""Each is called with True when a kernel starts to compile, and False when it ends. Without any, that is logged."""
