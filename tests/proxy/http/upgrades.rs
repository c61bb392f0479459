//! WebSocket and other upgrades are tunnelled.

use super::support::{alone, before_bare_origin, get_with};
use crate::lab::{Wire, ok, status};

#[tokio::test]
async fn an_upgrade_carries_bytes_both_ways_until_one_side_closes() {
    let (lab, origin) = before_bare_origin("[[routes]]\npath = '/chat'\nttl = '60s'").await;
    for (protocol, client_closes) in [("websocket", true), ("soup/2", false)] {
        let upgrade = format!("connection: upgrade\r\nupgrade: {protocol}\r\n");
        let mut client = Wire::to(lab.first().proxy_address()).await;
        let start = "GET /chat HTTP/1.1\r\nHost: api.test\r\nSec-WebSocket-Key: knock\r\n";
        client.send(format!("{start}{upgrade}\r\n")).await;
        let mut backend = origin.accept().await;
        let asked = backend.expect_head("GET /chat ").await.to_lowercase();
        // The greeting shares a packet with the head, where it is easily lost.
        let start = "HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: knock\r\n";
        backend.send(format!("{start}{upgrade}\r\nhello")).await;
        let agreed = client.expect_head("HTTP/1.1 101").await.to_lowercase();
        for line in upgrade.lines().chain([": knock"]) {
            assert!(asked.contains(line) && agreed.contains(line), "{line} in {asked}{agreed}");
        }

        assert_eq!(client.read_through("hello").await, "hello");
        client.send("ping").await;
        assert_eq!(backend.read_through("ping").await, "ping");
        let (mut leaver, other) = if client_closes { (client, backend) } else { (backend, client) };
        leaver.send("goodbye").await;
        drop(leaver);
        assert_eq!(other.rest().await, "goodbye");
    }
}

#[tokio::test]
async fn a_refused_upgrade_is_an_ordinary_reply_that_leaves_the_entry_alone() {
    let lab = alone("").await;
    lab.origin.on("/chat", ok("the page").max_age(60));
    lab.first().get("/chat").await.expect_stored();
    lab.origin.on("/chat", status(403).body("members only").max_age(60));
    let upgrade = get_with("/chat", &[("Connection", "Upgrade"), ("Upgrade", "websocket")]);
    assert_eq!(lab.first().send(upgrade).await.expect_status(403).text(), "members only");
    lab.first().get("/chat").await.expect_body("the page").expect_hit();
}

#[tokio::test]
async fn an_offer_of_h2c_is_ignored() {
    let lab = alone("").await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    let offer =
        [("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c"), ("HTTP2-Settings", "")];
    lab.first().send(get_with("/menu", &offer)).await.expect_body("soup").expect_stored();
    let call = lab.origin.last_call();
    assert_eq!((call.header("Upgrade"), call.header("HTTP2-Settings")), (None, None));
}
