//! Benchmarks of outgate.
