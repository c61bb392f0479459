//! Black-box tests: real herdgate processes, a real Redis and a scripted origin.
//!
//! A test is a short script. Gates and polled conditions put its steps in order, never sleeps,
//! and nothing is asserted about speed. The harness is in [`lab`].

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod lab;

mod auth;
mod body_tags;
mod coalescing;
mod coherence;
mod compose;
mod databases;
mod defaults;
mod guards;
mod history;
mod http;
mod layer;
mod learning;
mod operations;
mod outages;
mod overload;
mod purging;
mod short_way;
mod transparency;
