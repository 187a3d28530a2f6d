import gc
import weakref

import numpy as np

from organmotion.report.figures import new_figure, picture


def test_a_figure_lets_go_of_its_images_without_a_garbage_collection():
    figure, panels = new_figure(1, 1)
    gc.disable()
    try:
        pixels = weakref.ref(panels[0, 0].imshow(np.eye(3)).get_array())
        picture(figure, "")
        assert pixels() is None
    finally:
        gc.enable()
