//! Handlers and their routes.
