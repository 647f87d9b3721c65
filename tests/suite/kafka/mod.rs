//! What is particular to Kafka, and the same on every store.

mod compression;
mod settings;
mod writing;

type World = crate::support::World<sqlx::Sqlite>;
