//! Hits that are answered ahead of hyper.

mod connections;
mod differential;
