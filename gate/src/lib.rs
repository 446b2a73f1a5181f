//! Turns a verdict into a permit: tenants, resolver, dialer, limits and metrics.
