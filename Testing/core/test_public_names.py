import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import organmotion as om


def test_every_public_name_loads_under_that_name():
    assert {"Field", "Metrics", "Result", "InputError", "OrganMotionWarning", "BSplineSettings"} <= set(dir(om))
    for name in set(om.__all__) - {"__version__"}:
        assert getattr(om, name).__name__ == name


def test_the_package_imports_without_any_other():
    script = f"import sys; sys.path.insert(0, {om.__path__[0]!r} + '/..'); import organmotion"
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)


def test_no_public_class_name_is_used_for_two_things():
    root = Path(__file__).parents[2]
    folders = ("organmotion", "DigitalTwinGI", "MotionPrediction", "SurrogateModels")
    sources = (path.read_text(encoding="utf-8") for folder in folders for path in (root / folder).rglob("*.py"))
    uses = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert uses["Field"] and [name for name, count in uses.items() if count > 1] == []
