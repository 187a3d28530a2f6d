import subprocess
import sys

_COMPARE = """
import importlib, logging, pkgutil, warnings
import numpy, organmotion.io

def settings():
    general = [each for each in warnings.filters if each[1] is None and each[3] is None and each[2] is Warning]
    return general, numpy.geterr(), logging.root.level, list(logging.root.handlers)

before = settings()
for module in pkgutil.walk_packages(organmotion.io.__path__, "organmotion.io."):
    importlib.import_module(module.name)
    assert settings() == before, module.name
"""


def test_importing_a_reader_changes_no_warning_or_log_setting_of_the_program_around_it():
    result = subprocess.run([sys.executable, "-c", _COMPARE], capture_output=True, text=True)
    assert not result.returncode, result.stderr
