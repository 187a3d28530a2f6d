name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    name: Lint, library and panels (Linux, Python ${{ matrix.python }})
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  # The test host draws with OSMesa, so the panels are tested on Linux alone.
  library:
    name: Wheel, demo and library (${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: windows-2025
            packages: --constraint Testing/constraints.txt torch voxelmorph
          - os: macos-15
            packages: --constraint Testing/constraints.txt torch voxelmorph
          # The last numba for this processor needs an older numpy than Slicer's, and there is no recent PyTorch.
          - os: macos-15-intel
            packages: numba==0.62.1
            left-out: --ignore=Testing/learning
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install from a wheel
        run: |
          python -m pip wheel --no-deps --wheel-dir dist .
          python -m pip install --prefer-binary ${{ matrix.packages }} dist/*.whl pytest distributed highdicom nibabel twixtools
      - name: Run the demo outside the checkout
        working-directory: ${{ runner.temp }}
        run: organmotion demo --out "démo 1"
      - name: Test the library
        run: pytest --ignore=Testing/extension ${{ matrix.left-out }}
