//! Request bodies stream to the origin, and `Expect: 100-continue` is answered.

use super::support::{alone, before_bare_origin};
use crate::lab::{Call, Wire, ok};

const UPLOAD: &str = "PUT /film HTTP/1.1\r\nHost: api.test\r\n";

#[tokio::test]
async fn the_origin_reads_an_upload_while_the_client_is_still_sending() {
    for (framing, start, end) in [
        ("Content-Length: 9", "soup", "bread"),
        ("Transfer-Encoding: chunked", "4\r\nsoup\r\n", "5\r\nbread\r\n0\r\n\r\n"),
    ] {
        let (lab, origin) = before_bare_origin("").await;
        let mut client = Wire::to(lab.first().proxy_address()).await;
        client.send(format!("{UPLOAD}{framing}\r\n\r\n{start}")).await;
        let mut backend = origin.accept().await;
        backend.expect_head("PUT /film ").await;
        backend.read_through("soup").await;

        client.send(end).await;
        backend.read_through("bread").await;
        backend.send("HTTP/1.1 204 No Content\r\n\r\n").await;
        client.expect_head("HTTP/1.1 204").await;
    }
}

#[tokio::test]
async fn an_abandoned_upload_does_not_look_complete_to_the_origin() {
    let (lab, origin) = before_bare_origin("").await;
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send(format!("{UPLOAD}Transfer-Encoding: chunked\r\n\r\n4\r\nsoup\r\n")).await;
    let mut backend = origin.accept().await;
    backend.read_through("soup\r\n").await;
    drop(client);
    assert_eq!(backend.rest().await, "");
}

#[tokio::test]
async fn a_client_that_waits_for_100_continue_gets_it() {
    let lab = alone("").await;
    lab.origin.on("/film", |call: &Call| ok(&call.body));
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send(format!("{UPLOAD}Content-Length: 4\r\nExpect: 100-continue\r\n\r\n")).await;
    client.expect_head("HTTP/1.1 100").await;
    client.send("soup").await;
    client.expect_head("HTTP/1.1 200").await;
    assert_eq!(client.read_through("soup").await, "soup");
}

#[tokio::test]
async fn an_interim_reply_is_not_taken_for_the_final_one() {
    let (lab, origin) = before_bare_origin("").await;
    let client = lab.first().spawn_get("/menu");
    let mut backend = origin.accept().await;
    backend.expect_head("GET /menu ").await;
    backend.send("HTTP/1.1 103 Early Hints\r\nLink: </spoon>\r\n\r\n").await;
    backend
        .send("HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nContent-Length: 4\r\n\r\nsoup")
        .await;
    client.await.expect_body("soup");
    lab.first().get("/menu").await.expect_body("soup").expect_hit().expect_no_header("Link");
}
