//! `version_header`: a replica that lags behind does not get its answer stored.

use serde_json::json;

use crate::lab::{Lab, ok, on_each_backend, request};

const ROUTE: &str = "routes = [{ path = '/menu', version_header = 'X-Version' }]";

fn origin_has(lab: &Lab, version: u64) {
    let version = version.to_string();
    lab.origin.on("/menu", ok(&version).max_age(600).header("X-Version", &version));
}

#[tokio::test]
async fn a_lower_version_is_served_but_not_stored() {
    on_each_backend(ROUTE, async |lab| {
        // The second pair would be out of order as text, and the third equal as doubles.
        for (lower, higher) in [(4, 5), (9, 10), (1 << 53, (1 << 53) + 1)] {
            origin_has(lab, higher);
            lab.first().get("/menu").await.expect_stored();
            lab.first().send(request("PUT", "/menu")).await.expect_confirmed_write();

            origin_has(lab, lower);
            for node in &lab.nodes {
                let response = node.get("/menu").await;
                response.expect_body(lower.to_string()).expect_not_stored("older-version");
            }
            origin_has(lab, higher);
            lab.last().get("/menu").await.expect_body(higher.to_string()).expect_stored();
            lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_status(200);
        }
    })
    .await;
}

#[tokio::test]
async fn a_delete_resets_the_version() {
    on_each_backend(ROUTE, async |lab| {
        origin_has(lab, 5);
        lab.expect_everywhere("/menu", "5").await;
        lab.last().send(request("DELETE", "/menu")).await.expect_confirmed_write();

        origin_has(lab, 1);
        lab.first().get("/menu").await.expect_body("1").expect_stored();
        lab.last().get("/menu").await.expect_body("1").expect_hit();
    })
    .await;
}
