"""The test that Reload and Test runs: from the sample to a heatmap, in the real application."""

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from organmotion.panels.self_test import logic_under_test
from organmotion.scene.tables import table_of


class DigitalTwinGITest(ScriptedLoadableModuleTest):  # type: ignore[misc]
    def runTest(self) -> None:
        self.test_registrationRecoversTheMotionOfTheSample()

    def test_registrationRecoversTheMotionOfTheSample(self) -> None:
        with logic_under_test(self, "DigitalTwinGI") as logic:
            logic.loadSample()
            self.assertEqual(list(logic.design.organs), ["stomach", "duodenum", "colon"])
            twin = logic.build(organs={"stomach": "stomach"}, preset="physiological", phases=4)
            self.assertEqual(twin["browser"].GetNumberOfItems(), 4)
            results = logic.evaluate(["bspline"])
        before, after = (slicer.util.arrayFromVolume(results[method]) for method in ("none", "bspline"))
        moved = before > 2
        self.assertLess(after[moved].mean(), before[moved].mean())
        self.assertIn("stomach", [row[0] for row in table_of(results["table"])[1]])
        self.delayDisplay("Test passed")
