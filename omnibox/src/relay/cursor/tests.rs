//! The cursor against a model of PostgreSQL.
