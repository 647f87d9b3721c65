//! What `#[event_handler]` expands to.
