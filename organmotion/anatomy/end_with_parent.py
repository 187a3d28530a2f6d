"""A script: run the command in its arguments until standard input closes, then end it and all that it started.

A job that is killed can stop neither its children nor remove their temporary images, but its pipes do close.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile

_LONGEST_FOLDER = 55  # multiprocessing puts a socket in there, and a socket's path has about 100 characters at most


def run_until_input_closes(command: list[str]) -> None:
    parent = "/tmp" if os.name == "posix" and len(tempfile.gettempdir()) > _LONGEST_FOLDER else None
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as scratch:
        environment = {**os.environ, "TMPDIR": scratch}
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True)
        try:
            for stream in (1, 2):  # so that the reader's pipe ends when the command does
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            sys.stdin.read()
        finally:
            if sys.platform == "win32":
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(child.pid)], check=False)
            else:
                with contextlib.suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.wait()


if __name__ == "__main__":
    run_until_input_closes(sys.argv[1:])
