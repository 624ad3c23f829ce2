name: Release

# Builds and checks the wheels and tarballs. It publishes nothing.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # The check enters an old root file system.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v6
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/build-release
      - uses: actions/upload-artifact@v6
        with:
          name: muster-${{ runner.arch }}
          path: target/dist
