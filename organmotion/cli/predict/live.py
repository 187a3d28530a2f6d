"""`organmotion predict`: live and play."""

import argparse
import sys
from pathlib import Path

import organmotion
from organmotion.cli.options import Commands, add_command, add_settings, keywords_of
from organmotion.cli.predict.scans import add_raw_options
from organmotion.core.progress import Progress
from organmotion.prediction.live.settings import LiveSettings, PlaySettings

_RECORDING = "CINE|TRACE|RAW"


def add_commands(predict: Commands) -> None:
    live = add_command(predict, "live", "forecast and gate from frames, trace values or spokes as they arrive", _live)
    live.add_argument("model", type=Path, metavar="MODEL", help="the folder of `predict train`")
    live.add_argument("--record", type=Path, metavar="DIR", help="keep what is received here (default: RUN-received)")
    live.add_argument("--play", type=Path, metavar=_RECORDING, help="play this recording to the session, to try it")
    add_settings(live, LiveSettings, host={"metavar": "ADDRESS"})
    add_raw_options(live)

    play = add_command(predict, "play", "send a recording to a live session at the scanner's pace", _play, out=None)
    play.add_argument("recording", type=Path, metavar=_RECORDING, help="a trace ends in .csv, .tsv, .txt or .vxp")
    play.add_argument("--times", type=Path, metavar="FILE", help="each frame's time in seconds, one to a line")
    add_settings(play, PlaySettings, host={"metavar": "ADDRESS"})
    add_raw_options(play)


def _live(arguments: argparse.Namespace, progress: Progress) -> str:
    def show(status: str) -> None:
        print("\r" * sys.stderr.isatty() + status, file=sys.stderr, flush=True)  # over the progress bar

    return str(organmotion.predict_live(**keywords_of(arguments), on_status=show, progress=progress))


def _play(arguments: argparse.Namespace, progress: Progress) -> str:
    return f"Sent {organmotion.play_recording(**keywords_of(arguments), progress=progress)} samples."
