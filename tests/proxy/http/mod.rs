//! HTTP as the RFCs define it: what is cached and for whom, and what a proxy owes both its sides.

pub mod support;

mod bodies;
mod body_keys;
mod client_directives;
mod compression;
mod conditionals;
mod credentials;
mod default_key;
mod error_replies;
mod forwarding;
mod freshness;
mod keys;
mod limits;
mod overrides;
mod ranges;
mod refusals;
mod revalidation;
mod rewriting;
mod routing;
mod scopes;
mod slow_clients;
mod stale_if_error;
mod stale_while_revalidate;
mod storing;
mod upgrades;
mod uploads;
mod variants;
mod vary;
