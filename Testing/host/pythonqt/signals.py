"""Signals as PythonQt delivers them."""

import inspect
import sys


class Connections:
    """The Python callables that listen to one signal of one object."""

    def __init__(self):
        self._receivers = []

    def add(self, receiver, n_arguments):
        if not callable(receiver):
            raise TypeError(f"{receiver!r} is not callable")
        self._receivers.append((receiver, n_arguments))

    def remove(self, receiver=None):
        kept = [entry for entry in self._receivers if receiver is not None and entry[0] != receiver]
        removed = len(kept) < len(self._receivers)
        self._receivers = kept
        return removed

    def holds(self, value):
        closures = (getattr(receiver, "__closure__", None) or () for receiver, _ in self._receivers)
        return any(cell.cell_contents is value for closure in closures for cell in closure)

    def emit(self, *arguments):
        for receiver, n_arguments in list(self._receivers):
            try:
                receiver(*arguments[:n_arguments][: _n_parameters(receiver)])
            except Exception:
                sys.excepthook(*sys.exc_info())  # printed and swallowed, as in Slicer


def _n_parameters(receiver):
    """A function gets as many arguments as it has parameters, with defaults or not. Anything else gets them all."""
    code = getattr(receiver, "__code__", None)
    if code is None or code.co_flags & inspect.CO_VARARGS:
        return None
    return code.co_argcount - inspect.ismethod(receiver)


class BoundSignal:
    def __init__(self, owner, connections, n_arguments):
        self._owner, self._connections, self._n_arguments = owner, connections, n_arguments

    def connect(self, receiver):
        self._connections.add(receiver, self._n_arguments)
        return True

    def disconnect(self, receiver=None):
        return self._connections.remove(receiver)

    def emit(self, *arguments):
        if len(arguments) != self._n_arguments:
            raise ValueError(f"The signal takes {self._n_arguments} arguments, not {len(arguments)}")
        if not self._owner.signalsBlocked():
            self._connections.emit(*arguments)

    __call__ = emit


class Signal:
    """`qt.Signal`. The stand-ins declare their C++ signals with it too, giving the types as text."""

    def __init__(self, *types):
        self.types = types

    def __set_name__(self, owner, name):
        self._key = f"_connections_{name}"

    def __get__(self, instance, owner=None):
        if instance is None:
            return self
        return BoundSignal(instance, vars(instance).setdefault(self._key, Connections()), len(self.types))
