//! HTTP as the RFCs define it: what is cached and for whom, and what a proxy owes both its sides.

pub mod support;

mod body_keys;
mod client_directives;
mod compression;
mod conditionals;
mod error_replies;
mod keys;
mod limits;
mod overrides;
mod ranges;
mod refusals;
mod revalidation;
mod rewriting;
mod scopes;
mod slow_clients;
mod stale_if_error;
mod stale_while_revalidate;
mod storing;
mod upgrades;
mod uploads;
mod variants;
