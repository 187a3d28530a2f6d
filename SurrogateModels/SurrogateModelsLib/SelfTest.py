"""The test that Reload and Test runs: from the sample to a heatmap, in the real application."""

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from organmotion.panels.self_test import logic_under_test


class SurrogateModelsTest(ScriptedLoadableModuleTest):  # type: ignore[misc]
    def runTest(self) -> None:
        self.test_theBestModelFollowsTheSampleFarBetterThanNone()

    def test_theBestModelFollowsTheSampleFarBetterThanNone(self) -> None:
        with logic_under_test(self, "SurrogateModels") as logic:
            logic.loadSample(frames=32)
            self.assertIn("diaphragm", logic.propose())
            fit = logic.fit(changes={"grid_spacing_mm": 20})
            self.assertEqual(fit["browser"].GetNumberOfItems(), 32)
            self.assertGreater(fit["contours"].GetPolyData().GetNumberOfPoints(), 0)
        best, *_others, none = map(slicer.util.arrayFromVolume, logic.results.heatmaps.volumes.values())
        self.assertLess(best.mean(), none.mean() / 3)
        self.delayDisplay("Test passed")
