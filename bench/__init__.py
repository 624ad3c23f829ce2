"""muster's benchmarks. `scripts/bench` sets them up and runs them."""
