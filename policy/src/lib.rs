//! The manifest and the evaluator, with no I/O and no clock.
