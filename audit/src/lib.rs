//! Events, their log, and what is computed from a log.
