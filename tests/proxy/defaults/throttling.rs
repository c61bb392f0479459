//! A 429 concerns one caller. The addresses here are only header values.

use super::{TTL, fleet};
use crate::lab::{Call, Reply, Request, get, ok, status};

const LIMITED: &str = "192.0.2.66";
const OTHER: &str = "192.0.2.10";

fn from(address: &str) -> Request {
    get("/prices").header("X-Forwarded-For", address)
}

fn limit_one_address(refusal: Reply) -> impl Fn(&Call) -> Reply {
    move |call| {
        let is_limited = call.header("X-Forwarded-For").unwrap().starts_with(LIMITED);
        if is_limited { refusal.clone() } else { ok("prices") }
    }
}

#[tokio::test]
async fn retry_after_pauses_one_address_on_every_instance() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", limit_one_address(status(429).header("Retry-After", "3600")));
    for node in &lab.nodes {
        node.send(from(LIMITED)).await.expect_status(429);
    }
    lab.origin.expect_calls(1);
    lab.first().send(from(OTHER)).await.expect_body("prices").expect_stored();
    lab.last().send(from(LIMITED)).await.expect_hit();
}

#[tokio::test]
async fn of_those_who_waited_only_the_same_caller_shares_a_429() {
    let lab = fleet(TTL).await;
    let gate = lab.origin.hold("/*", limit_one_address(status(429)));
    let leader = lab.first().spawn(from(LIMITED));
    gate.reached().await;
    let same = lab.spawn_herd(1, &from(LIMITED));
    lab.first().until_waiting(2).await;
    lab.last().until_remote_waits(1).await;
    let others = lab.spawn_herd(1, &from(OTHER));
    lab.first().until_waiting(3).await;
    lab.last().until_waiting(2).await;
    gate.open();

    leader.await.expect_status(429);
    for waiter in same {
        waiter.await.expect_status(429);
    }
    for waiter in others {
        waiter.await.expect_body("prices");
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn all_clients_are_one_caller_where_the_route_adds_the_credential() {
    let lab = fleet(&format!("{TTL}\nrequest_headers.set.X-Api-Key = 'ours'")).await;
    lab.origin.on("/*", status(429).header("Retry-After", "3600"));
    lab.first().send(from(LIMITED)).await.expect_status(429);
    lab.last().send(from(OTHER)).await.expect_status(429);
    lab.origin.expect_calls(1);
}
