set(MODULE_NAME DigitalTwinGI)

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS
    ${MODULE_NAME}.py
    ${MODULE_NAME}Lib/__init__.py
    ${MODULE_NAME}Lib/AnatomyControls.py
    ${MODULE_NAME}Lib/AnatomyLogic.py
    ${MODULE_NAME}Lib/Commands.py
    ${MODULE_NAME}Lib/Criteria.py
    ${MODULE_NAME}Lib/DailyControls.py
    ${MODULE_NAME}Lib/Design.py
    ${MODULE_NAME}Lib/Evaluation.py
    ${MODULE_NAME}Lib/EvaluationControls.py
    ${MODULE_NAME}Lib/Logic.py
    ${MODULE_NAME}Lib/NetworkControls.py
    ${MODULE_NAME}Lib/Networks.py
    ${MODULE_NAME}Lib/OrganControls.py
    ${MODULE_NAME}Lib/OwnScans.py
    ${MODULE_NAME}Lib/OwnScansControls.py
    ${MODULE_NAME}Lib/Preview.py
    ${MODULE_NAME}Lib/RealismControls.py
    ${MODULE_NAME}Lib/ReturnedControls.py
    ${MODULE_NAME}Lib/Segmenter.py
    ${MODULE_NAME}Lib/SelfTest.py
    ${MODULE_NAME}Lib/Sources.py
    ${MODULE_NAME}Lib/SuiteControls.py
    ${MODULE_NAME}Lib/SuiteLogic.py
    ${MODULE_NAME}Lib/Widget.py
  RESOURCES
    Resources/Icons/${MODULE_NAME}.png
    Resources/UI/${MODULE_NAME}.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
