//! Access logs and request ids.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::{Lab, Origin, get, herdgate, ok, until};

#[tokio::test]
async fn a_line_names_the_request_as_the_origin_saw_it() {
    let lab = Lab::builder().without_redis().config("server.access_log = 'json'").start().await;
    lab.origin.on("/*", ok("soup").max_age(60));
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    lab.first().send(get("/a\"b").header("traceparent", trace)).await.expect_stored();
    until("the line", async || lab.first().log().ends_with("}\n")).await;

    let (call, line) = (
        lab.origin.last_call(),
        lab.first().log().lines().last().unwrap().parse::<Value>().unwrap(),
    );
    assert_eq!(call.header("traceparent").unwrap(), trace);
    assert_eq!(line["trace_id"], trace[3..35]);
    assert_eq!(line["id"], call.header("X-Request-Id").unwrap());
    assert_eq!(
        [&line["path"], &line["status"], &line["bytes"]],
        [&json!("/a\"b"), &json!(200), &json!(4)]
    );
    assert!(line["cache"].as_str().unwrap().ends_with("stored"));

    lab.first().reload("server.access_log = 'text'").await.expect_status(200);
    let gate = lab.origin.hold("/slow", ok("stew"));
    let client = lab.first().spawn(get("/slow").header("X-Request-Id", "mine\" status=200"));
    gate.reached().await;
    client.disconnect().await;
    until("the line of a client that left", async || lab.first().log().contains("\"/slow\" 499 "))
        .await;
    assert!(lab.first().log().contains(r#"id="mine\" status=200""#));
    assert_eq!(lab.origin.last_call().header("X-Request-Id").unwrap(), "mine\" status=200");
}

#[tokio::test]
async fn a_log_that_no_one_reads_blocks_no_request() {
    struct Running(std::process::Child);
    impl Drop for Running {
        fn drop(&mut self) {
            let _ = (self.0.kill(), self.0.wait());
        }
    }

    let (origin, file) = (Origin::start(), tempfile::NamedTempFile::new().unwrap());
    origin.on("/*", ok("soup").max_age(60));
    let listen = "listen = '127.0.0.1:0'";
    let config = format!(
        "admin.{listen}\nserver = {{ {listen}, access_log = true }}\nupstreams.a.url = '{}'",
        origin.url()
    );
    std::fs::write(&file, config).unwrap();
    let mut command = herdgate();
    command
        .args(["serve", "--config"])
        .arg(file.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut running = Running(command.spawn().unwrap());
    let first_line =
        BufReader::new(running.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let proxy = first_line.split_whitespace().find_map(|word| word.strip_prefix("proxy=")).unwrap();

    // Several times what a pipe holds.
    for _ in 0..300 {
        get(&format!("/{}", "x".repeat(1000)))
            .send(proxy.parse().unwrap())
            .await
            .expect_body("soup");
    }
}
