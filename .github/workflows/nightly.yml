name: Nightly

# The searches that are too long for each change. Every run has fresh seeds, which its log shows.
on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  search:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: simulation, command: scripts/simulate }
          - { name: old-faults, command: scripts/simulate --faults }
          - { name: soak, command: cargo test --locked --test soak }
          - { name: properties, command: cargo test --locked --lib }
          - { name: fuzzers, command: cargo install --locked cargo-fuzz && scripts/fuzz 120 }
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      image: rust:1.95-bookworm
      options: --init
    env:
      SOAK_SEED: ${{ github.run_id }}
      PROPTEST_RNG_SEED: ${{ github.run_id }}
    steps:
      - uses: actions/checkout@v6
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.name }}
      - run: ${{ matrix.command }}
      - uses: actions/upload-artifact@v6
        if: failure() && matrix.name == 'fuzzers'
        with:
          name: fuzz-failures
          path: fuzz/artifacts
