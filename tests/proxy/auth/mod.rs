//! APIs behind a login.

mod check;
mod configuration;
mod history;
mod jwks;
mod open_tags;
mod pages;
mod per_user;
mod secrets;
mod sharing;
pub mod shop;
