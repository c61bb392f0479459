//! What works without herdgate works through it.

mod connections;
mod cors;
mod differential;
mod graphql;
mod links;
mod replies;
mod requests;
