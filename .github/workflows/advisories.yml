name: Advisories

# An advisory can appear while the code stands still, so this also runs every week.
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - run: cargo install --locked cargo-audit
      - name: Check each lock file against the RustSec database
        shell: bash
        run: git ls-files '*Cargo.lock' | xargs --max-args 1 cargo audit --file
