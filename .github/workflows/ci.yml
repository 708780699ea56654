name: CI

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
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: python:3.11-bookworm
      # Tests mount a tmpfs and build the container image. --init reaps the processes that they orphan.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The installation tests clone this repository.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: htmlcov
