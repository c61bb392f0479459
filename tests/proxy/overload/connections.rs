//! What a connection holds in memory is bounded, and given back.

use crate::lab::{Lab, Wire, ok};

#[tokio::test]
async fn an_idle_connection_keeps_nothing_of_its_upload_and_goes_on_working() {
    const CONNECTIONS: usize = 400;
    let lab = Lab::builder().without_redis().start().await;
    lab.origin.on("/*", ok("soup"));
    let head = "POST /a HTTP/1.1\r\nHost: api.test\r\nContent-Length: 200000\r\n\r\n";
    let upload = head.to_owned() + &"x".repeat(200_000);
    let post = async |client: &mut Wire| {
        client.send(&upload).await;
        client.read_through("soup").await;
    };
    let address = lab.first().proxy_address();
    post(&mut Wire::to(address).await).await;

    let before = lab.first().peak_memory();
    let mut clients = Vec::new();
    for _ in 0..CONNECTIONS {
        let mut client = Wire::to(address).await;
        post(&mut client).await;
        clients.push(client);
    }
    let each = (lab.first().peak_memory() - before) / CONNECTIONS;
    assert!(each < 48 << 10, "{each} bytes for each connection");
    for client in &mut clients[..10] {
        post(client).await;
    }
}
