"""Measures muster beside torchrun, mpirun and a shell loop, on one node."""
