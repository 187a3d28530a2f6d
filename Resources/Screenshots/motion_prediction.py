"""Remake prediction's pictures. `make screenshots` runs it.

They show the built-in samples. Name any of cine, phases, radial and drift to remake only those.
"""

import sys
import tempfile
from functools import partial

import slicer
from host.driver import Host
from pictures import darken_3d_view, save_picture

SECTIONS = ("cine", "clinic", "scan", "drift", "contour", "analysis", "model", "prediction", "scores", "gate", "live")


def main(sources):
    host = Host()
    host.window.resize(1560, 1000)
    panel = host.open_module("MotionPrediction")
    for source in sources or WALKS:
        slicer.mrmlScene.Clear()
        darken_3d_view()
        with tempfile.TemporaryDirectory() as folder, panel.logic.results_in(folder):
            panel.logic.setSource(source)
            panel.logic.loadSample()
            WALKS[source](host, panel.logic, partial(take_picture, host, panel))
    assert not (problems := host.take_problems()), problems


def take_picture(host, panel, name, *opened):
    for section in SECTIONS:
        getattr(panel.ui, f"{section}Section").collapsed = section not in opened
    panel.refresh()
    host.wait_until(lambda: not panel.is_refresh_due)
    save_picture(host, name)


def go_to_inhale(logic):
    logic.player.go_to(int(logic.replay.run.centroids_mm("tumour")[:60, 2].argmin()))


def cine(host, logic, picture):
    logic.train()
    logic.predict()
    go_to_inhale(logic)
    logic.player.go_to(logic.player.state - 3)
    picture("motion-prediction-cine", "prediction", "gate")
    job = logic.startLive(True, port=0, untilS=25)
    host.wait_until(lambda: len(logic.live.forecasts) > 60 and logic.live.isGateOpen)
    picture("motion-prediction-live", "cine", "contour", "model", "live")
    job.wait()


def phases(_host, logic, picture):
    logic.analysePhases()
    logic.analysis.show("mip")
    picture("motion-prediction-itv", "clinic", "contour", "analysis")
    logic.train()
    logic.state["showGlyphs"] = True
    logic.predict()
    go_to_inhale(logic)
    logic.player.go_to(logic.player.state - 3)
    picture("motion-prediction-4d", "model", "prediction", "scores")


def radial(_host, logic, picture):
    for step in (logic.reconstruct, logic.train, logic.predict):
        step()
    logic.state["showGlyphs"] = True
    go_to_inhale(logic)
    picture("motion-prediction", "model", "prediction", "scores")
    logic.showError("forecast")
    picture("motion-prediction-error", "scan", "prediction")


def drift(_host, logic, picture):
    logic.state["showGlyphs"] = True
    logic.predict()
    logic.goToTime(555)
    picture("motion-prediction-drift", "drift", "prediction")


WALKS = {"cine": cine, "phases": phases, "radial": radial, "drift": drift}

if __name__ == "__main__":
    main(sys.argv[1:])
