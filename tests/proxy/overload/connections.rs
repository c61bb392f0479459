//! What a connection holds in memory is bounded, and given back.

use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::lab::{Lab, Wire, ok};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn slow_http2_streams_stay_within_the_account_and_hold_up_no_other_connection() {
    // Stored and large, stored and small, and passed through.
    for (size, connections, route) in
        [(400_000, 2, ""), (60_000, 6, ""), (100_000, 4, "cache = false")]
    {
        let limits = "memory.max_size = '4MiB'\nupstreams.origin.max_concurrent = 32";
        let lab = Lab::builder().without_redis().config(limits).catch_all(route).start().await;
        let body = vec![b'x'; size];
        lab.origin.on("/*", ok(&body).max_age(600));
        let mut replies = Vec::new();
        for connection in 0..connections {
            let socket = TcpStream::connect(lab.first().proxy_address()).await.unwrap();
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.initial_stream_window_size(1000);
            let (mut sender, driver) = builder.handshake(TokioIo::new(socket)).await.unwrap();
            tokio::spawn(driver);
            for stream in 0..200 {
                let url = format!("http://api.test/{connection}-{stream}");
                let request = http::Request::get(url).body(Empty::<&[u8]>::new()).unwrap();
                replies.push(sender.send_request(request));
            }
        }
        let replies = join_all(replies).await.into_iter().map(Result::unwrap);
        let (mut served, refused): (Vec<_>, Vec<_>) =
            replies.partition(|reply| reply.status() == 200);

        assert!(!refused.is_empty(), "every body of {size} bytes is held");
        let charged = lab.first().metric("herdgate_memory_charged_bytes").await;
        assert!((24 * MIB..56 * MIB).contains(&charged), "{charged} bytes for {size}");
        let first = served.swap_remove(0).into_body();
        assert_eq!(first.collect().await.unwrap().to_bytes(), body);
        lab.first().get("/other").await.expect_body(&body);
    }
}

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
