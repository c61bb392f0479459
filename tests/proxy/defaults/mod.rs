//! With no rules written, nobody gets a reply that the origin would not have given them.

mod credentials;
mod habits;
mod keys;
mod sharing;
mod throttling;
mod writes;

use crate::lab::{Call, Lab, Reply, ok};

/// What `--ttl 60s` comes to.
const TTL: &str = "ttl = '60s'";

/// The keys of the file that `herdgate init` prints.
const INIT: &str =
    "ttl = '5m'\nscope = 'user'\ncache_anonymous = true\ntags = ['all']\ninvalidates = ['all']";

/// JSON that states no lifetime, and is new with every call.
fn call_number(call: &Call) -> Reply {
    ok(call.number.to_string()).header("Content-Type", "application/json")
}

/// Two instances, with one route for every path.
async fn fleet(keys: &str) -> Lab {
    println!("{keys}");
    let behind_balancer = "server.trusted_proxies = ['127.0.0.1']";
    Lab::builder().nodes(2).config(behind_balancer).catch_all(keys).start_ready().await
}
