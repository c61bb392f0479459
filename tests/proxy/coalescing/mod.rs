//! Concurrent requests share one fetch, unless its response may not be shared.

mod fetch_lock;
mod one_fetch;
mod origin_failures;
mod standalone;
mod unshareable;
