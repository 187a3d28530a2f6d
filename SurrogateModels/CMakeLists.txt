set(MODULE_NAME SurrogateModels)

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS
    ${MODULE_NAME}.py
    ${MODULE_NAME}Lib/__init__.py
    ${MODULE_NAME}Lib/Commands.py
    ${MODULE_NAME}Lib/Dialogs.py
    ${MODULE_NAME}Lib/Inputs.py
    ${MODULE_NAME}Lib/Logic.py
    ${MODULE_NAME}Lib/Playback.py
    ${MODULE_NAME}Lib/Proposals.py
    ${MODULE_NAME}Lib/ResultControls.py
    ${MODULE_NAME}Lib/Results.py
    ${MODULE_NAME}Lib/SelfTest.py
    ${MODULE_NAME}Lib/SignalControls.py
    ${MODULE_NAME}Lib/SignalPlot.py
    ${MODULE_NAME}Lib/Views.py
    ${MODULE_NAME}Lib/Widget.py
  RESOURCES
    Resources/Icons/${MODULE_NAME}.png
    Resources/UI/${MODULE_NAME}.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
