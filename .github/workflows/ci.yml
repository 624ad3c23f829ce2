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
  test:
    strategy:
      fail-fast: false
      matrix:
        stages: [lint, rust plugins package, api, python]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # Debian 12 has the Python, Slurm and MPI versions that the manual names.
      image: rust:1.95-bookworm
      # The multi-node tests make network namespaces.
      options: --privileged --init
      env:
        MUSTER_DEV_CACHE: /muster-dev
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/local/.ghcup:/unused/haskell
        - /usr/share/dotnet:/unused/dotnet
    steps:
      # A hosted runner promises 14 GB of free disk, and the Python environments take most of that.
      - name: Free the disk of the runner's other toolchains
        if: matrix.stages == 'python'
        run: find /unused -mindepth 2 -delete
      - uses: actions/checkout@v6
        with:
          # scripts/check-api compares the Rust APIs with those of the released commit.
          fetch-depth: 0
      - name: Install what a Rust image lacks
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes --no-install-recommends python3-dev python3-venv zstd
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.stages }}
      # The Python environments are too large to cache, and no slower to download.
      - uses: actions/cache@v5
        if: matrix.stages == 'api'
        with:
          path: /muster-dev
          key: semver-checks-${{ hashFiles('scripts/check-api') }}
      - run: .ci/run ${{ matrix.stages }}
