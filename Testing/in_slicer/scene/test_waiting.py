import threading

import pytest
import qt
import slicer

from organmotion.scene.waiting import in_background, is_waiting, keep_alive, waiting


def test_the_window_lives_behind_a_modal_dialog_while_work_goes_on():
    window_ran, seen = threading.Event(), []

    def look():
        seen.append(qt.QApplication.activeModalWidget().labelText)
        window_ran.set()

    with waiting("Reading"):
        qt.QTimer.singleShot(0, look)
        assert in_background(window_ran.wait, 30)
    assert seen == ["Reading"]
    assert qt.QApplication.activeModalWidget() is None


@pytest.mark.parametrize("way", ["reject", "close"])
def test_dismissing_the_dialog_does_not_let_the_next_click_through(way):
    done, seen = threading.Event(), []

    def dismiss():
        getattr(qt.QApplication.activeModalWidget(), way)()
        seen.append(qt.QApplication.activeModalWidget() is not None)
        done.set()

    with waiting("Reading"):
        qt.QTimer.singleShot(0, dismiss)
        assert in_background(done.wait, 30)
    assert seen == [True]
    assert qt.QApplication.activeModalWidget() is None


def test_what_an_event_sets_off_during_a_wait_runs_straight_through():
    done, threads = threading.Event(), []
    with waiting("Reading"):
        qt.QTimer.singleShot(0, lambda: (threads.append(in_background(threading.current_thread)), done.set()))
        assert in_background(done.wait, 30)
    assert threads == [threading.main_thread()]


def test_an_error_in_the_background_reaches_the_caller_and_ends_the_wait():
    with pytest.raises(ZeroDivisionError), waiting("Dividing"):
        in_background(divmod, 1, 0)
    assert not is_waiting()


def test_outside_a_wait_no_event_is_handled():
    handled = []
    qt.QTimer.singleShot(0, lambda: handled.append(True))
    keep_alive()
    assert in_background(threading.current_thread) is threading.main_thread()
    assert not handled
    slicer.app.processEvents()


def test_work_in_the_background_cannot_reach_the_window():
    with waiting("Reading"):
        assert not in_background(is_waiting)


def test_the_dialog_comes_and_goes_without_a_main_window(host):
    done, parents = threading.Event(), []
    with host.without_main_window(), waiting("Reading"):
        qt.QTimer.singleShot(0, lambda: (parents.append(qt.QApplication.activeModalWidget().parent()), done.set()))
        assert in_background(done.wait, 30)
    assert parents == [None] and not host.take_problems()
