# Builds the wheels and the sdist. For a tag such as v1.2.0, it also publishes them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: Wheels on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install 'cibuildwheel>=3'
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist/*.whl

  # Microsoft's compiler cannot build the C module, so Windows gets the wheel without it, as does
  # every machine that has no wheel of its own.
  plain:
    name: The sdist, and the wheel without C
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install build
      - run: python -m build
        env:
          CKPTCODEC_NATIVE: "0"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-plain
          path: dist/*

  windows:
    name: Try that wheel on Windows
    needs: plain
    runs-on: windows-2025
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: dist-plain
          path: dist
      - run: "python -m pip install --only-binary :all: dist/*.whl"
      - run: python scripts/try_installed.py --fallback

  publish:
    if: github.ref_type == 'tag'
    needs: [wheels, plain, windows]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # for trusted publishing, which needs no password
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
