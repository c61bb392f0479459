//! Too many clients, too much data, or an origin that asks for less.

mod connections;
mod descriptors;
mod fleet_limits;
mod gone_clients;
mod memory;
mod queue;
mod throttling;
