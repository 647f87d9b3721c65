//! Event types and how they change.
