//! Event types and how they change.

mod compatibility;
mod decoding;
mod derive;
mod differential;
mod export;
mod lock_file;
mod meaning;
mod orders;
mod reading_back;
mod release;
mod samples;
mod spelling;

/// Declares an event, `x` version 1 unless arguments in brackets say otherwise.
macro_rules! event {
    ([$($arguments:tt)*] $($item:tt)*) => {
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, omnibox::EventSchema)]
        #[event($($arguments)*)]
        $($item)*
    };
    ($($item:tt)*) => { event!([event_type = "x", version = 1] $($item)*); };
}

/// Declares types for use inside an event.
macro_rules! parts {
    ($($item:item)*) => { $(#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)] $item)* };
}

use {event, parts};
