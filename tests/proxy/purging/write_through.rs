//! `write_through`: the entry is back in the cache before the write is answered.

use crate::lab::{Call, Lab, numbered, ok, on_each_backend, request, status};

const ROUTE: &str = "routes = [{ path = '/menu', write_through = true }]";

fn methods(lab: &Lab) -> Vec<String> {
    lab.origin.calls().into_iter().map(|call| call.method).collect()
}

#[tokio::test]
async fn the_path_is_fetched_again_without_the_writers_credentials() {
    on_each_backend(ROUTE, async |lab| {
        lab.warm_then_change("/menu", "old", "new").await;
        for method in ["PUT", "PATCH"] {
            lab.origin.on("/menu", ok(method).max_age(600));
            let write = request(method, "/menu")
                .header("Authorization", "Bearer alice")
                .header("Cookie", "session=alice")
                .body("payload");
            lab.last().send(write).await.expect_confirmed_write();

            let fetch = lab.origin.last_call();
            assert_eq!((fetch.header("Authorization"), fetch.header("Cookie")), (None, None));
            assert_eq!(fetch.body, b"");
            lab.first().get("/menu").await.expect_body(method).expect_hit();
        }
        assert_eq!(methods(lab), ["GET", "PUT", "GET", "PATCH", "GET"]);
    })
    .await;
}

#[tokio::test]
async fn only_a_successful_put_or_patch_is_followed_by_a_fetch() {
    on_each_backend(ROUTE, async |lab| {
        for (method, code) in [("POST", 200), ("DELETE", 204), ("PUT", 409)] {
            lab.origin.on("/menu", status(code));
            lab.last().send(request(method, "/menu")).await.expect_status(code);
        }
        assert_eq!(methods(lab), ["POST", "DELETE", "PUT"]);
    })
    .await;
}

#[tokio::test]
async fn a_failed_fetch_fails_neither_the_write_nor_its_purge() {
    on_each_backend(ROUTE, async |lab| {
        let refetched = lab.refetched_after(&["/menu"], async || {
            lab.origin
                .on("/menu", |call: &Call| status(if call.method == "GET" { 500 } else { 204 }));
            lab.last()
                .send(request("PUT", "/menu"))
                .await
                .expect_status(204)
                .expect_confirmed_write();
            lab.origin.on("/menu", numbered);
        });
        assert_eq!(refetched.await, ["/menu"]);
    })
    .await;
}
