import subprocess
import sys

import organmotion as om


def test_every_public_name_loads_under_that_name():
    assert {"Field", "Metrics", "Result", "InputError", "OrganMotionWarning", "BSplineSettings"} <= set(dir(om))
    for name in set(om.__all__) - {"__version__"}:
        assert getattr(om, name).__name__ == name


def test_the_package_imports_without_any_other():
    script = f"import sys; sys.path.insert(0, {om.__path__[0]!r} + '/..'); import organmotion"
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)
