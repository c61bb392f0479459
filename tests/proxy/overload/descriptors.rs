//! The limit on open files.

use std::process::Command;

use crate::lab::{Lab, Wire, get, until};
use crate::outages::support::echo;

async fn lab_under(ulimit: &str) -> Lab {
    let mut lab = Lab::builder().nodes(0).start().await;
    let mut shell = Command::new("sh");
    let script = format!("ulimit {ulimit} && exec \"$0\" \"$@\"");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_herdgate")]);
    lab.add_node_running(shell, "").await;
    lab.origin.on("/*", echo);
    lab
}

async fn ask(client: &mut Wire, path: &str) -> String {
    client.send(format!("GET {path} HTTP/1.1\r\nHost: api.test\r\n\r\n")).await;
    let head = client.expect_head("HTTP/1.1 ").await;
    if head.contains(" 200 ") {
        client.read_through(path).await;
    }
    head
}

/// Opens so many connections, and returns those that were served.
async fn crowd(lab: &Lab, count: usize) -> Vec<Wire> {
    let mut served = Vec::new();
    for _ in 0..count {
        let mut client = Wire::to(lab.first().proxy_address()).await;
        match ask(&mut client, "/hit").await {
            head if head.contains(" 200 ") => served.push(client),
            head => assert!(head.contains("detail=out-of-descriptors"), "{head}"),
        }
    }
    served
}

#[tokio::test]
async fn a_low_soft_limit_is_raised() {
    assert_eq!(crowd(&lab_under("-Sn 128").await, 200).await.len(), 200);
}

#[tokio::test]
async fn at_the_hard_limit_new_clients_are_refused_and_all_else_goes_on() {
    let mut lab = lab_under("-n 256").await;
    let mut clients = crowd(&lab, 300).await;
    assert!((64..256).contains(&clients.len()), "{}", clients.len());
    assert!(ask(&mut clients[0], "/miss").await.contains("stored"));
    lab.first().admin(get("/healthz")).await.expect_status(200);
    lab.redis_mut().restart().await;
    until("Redis to be back", async || lab.first().log().matches("Redis is connected").count() > 1)
        .await;
    assert_eq!(lab.first().metric("herdgate_origin_failures_total").await, 0);
}
