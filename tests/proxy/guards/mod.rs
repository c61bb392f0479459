//! Requests for things that do not exist.

mod filter_sources;
mod filters;
mod negatives;
mod params;
mod rate_limit;
