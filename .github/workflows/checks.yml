# offcpu's own lint and tests. offcpu.yml runs the example through the gate that users get.
name: checks

on:
  pull_request:
  merge_group:
  push:
    branches: ["main"]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml
      - run: GOBIN="$HOME/.local/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
      - run: echo "$HOME/.local/bin" >> "$GITHUB_PATH"
      - run: actionlint
      - run: python -m pip install nox
      - run: nox -s lint tests conformance adoption
