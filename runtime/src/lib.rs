//! Devices, processes and output for muster.
