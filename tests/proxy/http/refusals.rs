//! The origin turns one client away.

use super::support::{alone, expect_stale, expiring, until_expired};
use crate::lab::status;

#[tokio::test]
async fn one_clients_403_does_not_cost_the_others_their_stale_copy() {
    let lab = alone("").await;
    lab.origin.on("/menu", expiring("soup", "stale-if-error=600"));
    lab.first().get("/menu").await.expect_stored();
    until_expired(&lab).await;

    lab.origin.on("/menu", status(403));
    lab.first().get("/menu").await.expect_status(403);
    lab.origin.on("/menu", status(503));
    expect_stale(&lab.first().get("/menu").await, "soup", "stale-if-error");
}
