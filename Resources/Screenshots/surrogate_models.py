"""Remake the surrogate models' pictures. `make screenshots` runs it.

They show the built-in phantom.
"""

import tempfile

from host.driver import Host
from pictures import darken_3d_view, save_picture
from support.breathing_volumes import record

from organmotion.phantom.cine import make_cine


def main():
    host = Host()
    from organmotion.panels.inputs import add_segmentation  # these need the host
    from organmotion.scene.cines import add_cine

    host.window.resize(1500, 1040)
    panel = host.open_module("SurrogateModels")
    logic, ui = panel.logic, panel.ui

    def picture(name):
        host.wait_until(lambda: not logic.busy and not logic.proposals.isStale() and not panel.is_refresh_due, 600)
        save_picture(host, name)

    with tempfile.TemporaryDirectory() as folder, logic.results_in(folder):
        logic.loadSample()
        picture("surrogate-models-signals")
        logic.fit()
        ui.cineSection.collapsed = True
        picture("surrogate-models")
        host.press("Arrows")
        picture("surrogate-models-motion")
        host.press("Arrows")
        logic.apply(add_cine(make_cine(n_frames=90, start_s=120).cine, "Later cine"))
        ui.signalSection.collapsed, ui.laterSection.collapsed = True, False
        logic.tracker.go_to(40)
        picture("surrogate-models-tracking")

        made = record(17, 1.7, (4, 4, 5))
        cine, contours = add_cine(made.cine, "Cine"), add_segmentation("Contours", made.structures)
        logic.fit(cine, contours, motion=add_cine(made.volumes, "Volumes"), referenceFrame=0)
        ui.cineSection.collapsed, ui.laterSection.collapsed = False, True
        darken_3d_view()
        host.press("Arrows")
        picture("surrogate-models-3d")
    assert not (problems := host.take_problems()), problems


if __name__ == "__main__":
    main()
