from organmotion.core.errors import InputError
from organmotion.panels.status import show_error


def test_an_error_names_the_control_in_place_of_the_commands_option(host):
    show_error(InputError("a--dose.nrrd: Set --dose or --dose-rate."), {"--dose": "Dose"})
    assert host.take_dialogs()[0].text == "a--dose.nrrd: Set “Dose” or --dose-rate."


def test_an_error_from_slicers_own_process_names_the_control_in_place_of_the_keyword(host):
    show_error(InputError("Give `frame_interval_s`, or `times`."), {"--frame-interval-s": "Frame interval"})
    assert host.take_dialogs()[0].text == "Give “Frame interval”, or times."
