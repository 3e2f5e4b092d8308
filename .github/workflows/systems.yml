# What .ci/run cannot do on one Debian machine: the suite on other systems, and each installer on its own.
name: Systems

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Allow user namespaces, as `moorage doctor` advises
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends faketime parallel
          bin/setup dev
          .venv/bin/python - <<'END' | sudo apparmor_parser --replace
          import os, sys
          from moorage.confinement.linux.advice import apparmor_profile
          print(apparmor_profile("moorage", os.path.realpath(sys.executable)))
          END
      - run: bin/moorage doctor
      # Without CI, a test that needs a program of Debian's says so and is skipped.
      - run: env -u CI bin/test
      - run: env -u CI bin/test -m 'slow and not exhaustive' tests/confinement tests/fleet

  windows-suite:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2025, windows-11-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install, from a wheel, since a checkout's links may not be links here
        run: python -m pip install --constraint constraints.txt . hypothesis pytest pytest-timeout pytest-trio
      - run: moorage doctor
      # No coordinator runs on Windows, so the fixtures that start one are left out.
      - run: env -u CI python -X utf8 -m pytest --noconftest -m 'not slow' tests/model tests/runtime --ignore tests/runtime/test_system.py
      - if: ${{ !cancelled() }}
        run: python -X utf8 -m pytest --confcutdir tests/confinement/windows/native tests/confinement/windows/native

  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, kinds: deb rpm image }
          - { runner: ubuntu-24.04-arm, kinds: deb rpm image }
          - { runner: macos-15, kinds: pkg }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: runner.os == 'Linux'
        run: sudo apt-get update -qq && sudo apt-get install -y -qq --no-install-recommends rpm
      - env:
          KINDS: ${{ matrix.kinds }}
        run: for kind in $KINDS; do bin/package "$kind"; done
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error
      - if: runner.os == 'Linux'
        run: |
          docker load --input dist/*.tar
          docker run --rm "$(docker images --quiet localhost/moorage-coordinator)" --version
          sudo .github/try-package dist/*.deb
      - if: runner.os == 'macOS'
        run: sudo .github/try-package dist/*.pkg

  msi:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2025, windows-11-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: runner.arch == 'ARM64'
        run: choco install --yes --no-progress wixtoolset
      - run: python -m pip install --constraint constraints.txt '.[packaging]'
      - run: python -P -m moorage.installers.packages msi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error
      - shell: pwsh
        run: .github/try-msi.ps1 (Get-Item dist/*.msi).FullName
