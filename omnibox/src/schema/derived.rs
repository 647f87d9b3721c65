//! What `#[derive(EventSchema)]` expands to.
