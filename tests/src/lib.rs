//! Black-box tests of the outgate binary, with their own origin and resolver.
