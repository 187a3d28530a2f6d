"""The names of the surrogate signals, as tables and models spell them."""

WINDOWS_MM = {"diaphragm": (180.0, 20.0), "skin": (40.0, 20.0)}
"""The signals from an edge, with the default length of its search window along the motion, and its width."""
INTENSITY = ("intensity1", "intensity2", "intensity3")
CONTROL_POINTS = ("cp1", "cp2", "cp3")
RATE = "_rate"
"""Ends the name of a signal's time derivative."""
