//! The guarantees while processes, the database and the broker fail. One checker judges every test.

mod checker;

type World = crate::support::World<sqlx::Postgres>;
