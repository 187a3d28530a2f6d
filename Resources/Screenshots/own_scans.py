"""Remake the pictures of the route for the patient's own scans, from its sample. `make screenshots` runs it."""

import tempfile

from host.driver import Host
from pictures import darken_3d_view, save_picture


def main():
    host = Host()
    host.window.resize(1500, 800)
    panel = host.open_module("DigitalTwinGI")
    darken_3d_view()
    with tempfile.TemporaryDirectory() as folder, panel.logic.results_in(folder):
        panel.scans.routeBox.setCurrentIndex(1)
        for button in ("Load the sample", "Register"):
            host.wait_until(lambda: not panel.is_refresh_due)
            host.press(button)
            host.wait_until(lambda: not panel.logic.busy and not panel.is_refresh_due, timeout_s=600)
        panel.logic.scans.result.show("radius")
        host.wait_until(lambda: not panel.is_refresh_due)
        save_picture(host, "own-scans")


if __name__ == "__main__":
    main()
