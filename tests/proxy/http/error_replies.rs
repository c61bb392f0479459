//! An error that one client provoked stays with that client.

use futures_util::future::join_all;

use crate::lab::{Call, Lab, get, ok, status, until};

#[tokio::test]
async fn a_refusal_of_one_request_does_not_stop_the_next_herd_collapsing() {
    let lab = Lab::with_nodes(2).await;
    for code in [400, 406, 408, 415, 429, 431] {
        let path = format!("/{code}");
        lab.origin.on(&path, status(code));
        lab.first().get(&path).await.expect_status(code);
        lab.until_idle().await;

        let gate = lab.origin.hold(&path, ok("soup").max_age(60));
        let herd = lab.spawn_herd(3, &get(&path));
        lab.until_herd_waits(3).await;
        gate.open();
        for response in join_all(herd).await {
            response.expect_body("soup");
        }
    }
    lab.origin.expect_calls(12);
}

#[tokio::test]
async fn a_failure_for_one_users_credentials_is_not_shared_with_another() {
    let lab = Lab::with_nodes(2).await;
    for (index, node) in lab.nodes.iter().enumerate() {
        let path = format!("/{index}");
        let gate = lab.origin.hold(&path, |call: &Call| match call.header("Authorization") {
            Some(token) if token == "Bearer ann" => status(500).body("Ann's trace"),
            _ => ok("Bob's page"),
        });
        let ann = lab.first().spawn(get(&path).header("Authorization", "Bearer ann"));
        gate.reached().await;

        // Bob may wait or go straight to the origin: both are safe.
        let arrivals =
            async || lab.total("herdgate_waiting_requests").await + lab.origin.calls().len();
        let before = arrivals().await;
        let bob = node.spawn(get(&path).header("Authorization", "Bearer bob"));
        until("Bob to arrive", async || arrivals().await > before).await;
        gate.open();
        assert_eq!(ann.await.expect_status(500).text(), "Ann's trace");
        bob.await.expect_body("Bob's page");
    }
}
