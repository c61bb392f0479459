//! `server.client_timeout`: a client that goes quiet cannot hold a connection.

use super::support::before_bare_origin;
use crate::lab::{Lab, Wire, get, ok};

const IMPATIENT: &str = "server.client_timeout = '1s'";
const GET: &str = "GET /menu HTTP/1.1\r\nHost: api.test\r\n";

async fn impatient_lab() -> Lab {
    let lab = Lab::builder().without_redis().config(IMPATIENT).start().await;
    lab.origin.on("/menu", ok("soup"));
    lab
}

async fn sent(lab: &Lab, bytes: &str) -> Wire {
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send(bytes).await;
    client
}

#[tokio::test]
async fn a_partial_head_or_a_stalled_upload_gets_408() {
    let lab = impatient_lab().await;
    let upload = "PUT /menu HTTP/1.1\r\nHost: api.test\r\n";
    let mut clients = Vec::new();
    for start in [
        "GET /me".to_owned(),
        GET.to_owned(),
        format!("{upload}Content-Length: 9\r\n\r\nsoup"),
        format!("{upload}Transfer-Encoding: chunked\r\n\r\n4\r\nsoup\r\n"),
    ] {
        clients.push((sent(&lab, &start).await, start));
    }
    for (client, start) in clients {
        let reply = client.rest().await;
        assert!(reply.starts_with("HTTP/1.1 408"), "{start:?} got {reply:?}");
    }
    lab.origin.expect_calls(0);
}

#[tokio::test]
async fn an_idle_connection_is_closed_without_a_word() {
    let lab = impatient_lab().await;
    let unused = sent(&lab, "").await;
    let mut used = sent(&lab, &format!("{GET}\r\n")).await;
    used.read_through("soup").await;
    assert_eq!(unused.rest().await, "");
    assert_eq!(used.rest().await, "");
}

#[tokio::test]
async fn waiting_for_the_origin_does_not_count_against_a_client() {
    let lab = impatient_lab().await;
    let gate = lab.origin.hold("/menu", ok("soup"));
    let patient = lab.first().spawn_get("/menu");
    gate.reached().await;
    // This one is younger, so once it is closed the other has waited longer than the timeout.
    sent(&lab, "").await.rest().await;
    gate.open();
    patient.await.expect_body("soup");
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    let (lab, origin) = before_bare_origin(IMPATIENT).await;
    // More than the sockets on the way can buffer.
    let film = vec![b'a'; 64 << 20];
    let client = sent(&lab, &format!("{GET}\r\n")).await;
    let mut backend = origin.accept().await;
    backend.expect_head("GET /menu ").await;
    backend.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", film.len())).await;

    // This blocks until the proxy gives up on its only reader, and so on the origin.
    backend.send(&film).await;
    assert!(client.rest().await.len() < film.len());
}

#[tokio::test]
async fn bodies_that_slow_readers_keep_alive_are_bounded() {
    let lab = Lab::builder()
        .without_redis()
        .config("memory.max_size = '40MiB'")
        .catch_all("max_object_size = '32MiB'")
        .start()
        .await;
    lab.origin.on("/*", ok(vec![b'x'; 16 << 20]).max_age(600));
    let mut readers = Vec::new();
    for number in 0..8 {
        readers.push(lab.first().open(get(&format!("/{number}"))).await);
        lab.first().until_metric("herdgate_body_bytes_in_flight", 0).await;
    }
    lab.first().get("/next").await.expect_status(200).expect_not_stored("memory-busy");

    drop(readers);
    lab.first().get_until("/next", |response| response.says("stored")).await;
}
