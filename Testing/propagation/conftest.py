import pytest


@pytest.fixture(autouse=True)
def _no_pixels(monkeypatch):
    """The reports are written, but rendering their plots would take most of the time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *given, **options: None)
