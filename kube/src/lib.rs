//! Pod injection and its admission review.
