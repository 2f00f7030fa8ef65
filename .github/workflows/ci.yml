name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust and bubblewrap
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
      - name: Allow the namespaces that the tests run in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run
        env:
          CHROMIUM: /usr/bin/google-chrome
