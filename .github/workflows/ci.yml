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

env:
  CARGO_INCREMENTAL: 0
  CARGO_TERM_COLOR: always

jobs:
  script:
    name: ${{ matrix.script }}
    strategy:
      fail-fast: false
      matrix:
        script: [lint, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          # Some tests build an earlier release.
          fetch-depth: 0
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.script }}
      # Some of the tests' servers come from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.script == 'test'
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/${{ matrix.script }}

  minimum-rust:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: scripts/install-tools cc protoc
      - name: Check with the rust-version in Cargo.toml
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          cargo "+$version" check --locked --package dlock --all-features

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: scripts/install-tools cc protoc
      - run: rustup toolchain install stable --profile minimal
      - run: cargo package --locked --package dlock-macros --package dlock --all-features
