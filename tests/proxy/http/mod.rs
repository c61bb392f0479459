//! HTTP as the RFCs define it: what is cached and for whom, and what a proxy owes both its sides.

mod support;

mod client_directives;
mod conditionals;
mod error_replies;
mod ranges;
mod revalidation;
mod stale_if_error;
mod stale_while_revalidate;
mod storing;
mod variants;
