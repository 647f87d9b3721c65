//! Event types and how they change.

mod derive;
