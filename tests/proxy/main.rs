//! Black-box tests: real herdgate processes, a real Redis and a scripted origin.
//!
//! A test is a short script. Gates and polled conditions put its steps in order, never sleeps,
//! and nothing is asserted about speed. The harness is in [`lab`].

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod lab;

mod auth;
mod bodies;
mod cli;
mod coherence;
mod compose;
mod confirmation;
mod credentials;
mod defaults;
mod deploy;
mod fetch_lock;
mod forwarding;
mod freshness;
mod guards;
mod history;
mod http;
mod inbox;
mod keys;
mod layer;
mod learning;
mod one_fetch;
mod operations;
mod origin_failures;
mod outages;
mod overload;
mod purge_api;
mod purge_cli;
mod purge_outages;
mod purge_races;
mod purge_reach;
mod redis_failures;
mod routing;
mod short_way;
mod standalone;
mod tags;
mod transparency;
mod unshareable;
mod vary;
mod versions;
mod write_through;
mod writes;
