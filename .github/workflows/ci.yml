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
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      # Debian 12 has the Python, Slurm and MPI versions that the manual names.
      image: rust:1.95-bookworm
      # The multi-node tests make network namespaces.
      options: --privileged --init
      env:
        # pip would keep a second copy of every wheel.
        PIP_NO_CACHE_DIR: "1"
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/local/.ghcup:/unused/haskell
        - /usr/share/dotnet:/unused/dotnet
    steps:
      # A hosted runner promises 14 GB of free disk, and the Python environments alone take 17.
      - name: Free the disk of the runner's other toolchains
        run: |
          find /unused -mindepth 2 -delete
          df -h .
      - uses: actions/checkout@v6
        with:
          # scripts/check-api compares the Rust APIs with those of the released commit.
          fetch-depth: 0
      - name: Install what a Rust image lacks
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes --no-install-recommends python3-dev python3-venv
      # The tests' etcd and Kubernetes come from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
