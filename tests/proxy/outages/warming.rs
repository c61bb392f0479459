//! `POST /warm` and `herdgate warm`.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::support::{echo, store_stale};
use crate::lab::{ClosedPort, Lab, Response, herdgate, ok, request, status, until};

/// A bare path takes the route's host, which is the one that the lab's clients send.
async fn lab() -> Lab {
    let lab = Lab::builder().nodes(2).catch_all("host = 'api.test'").start().await;
    lab.origin.on("/*", echo);
    lab.origin.on("/private", ok("mine").cache_control("private"));
    lab
}

async fn warm(lab: &Lab, body: Value) -> Response {
    let call = request("POST", "/warm").header("Content-Type", "application/json");
    lab.first().admin(call.body(body.to_string())).await
}

/// Expects this exit status, and returns standard output and error.
async fn run(admin: SocketAddr, arguments: &[&str], input: &str, status: i32) -> [String; 2] {
    let mut command = herdgate();
    command.args(["warm", "--admin", &format!("http://{admin}")]).args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    until("the command to exit", async || child.try_wait().unwrap().is_some()).await;
    let output = child.wait_with_output().unwrap();
    let texts = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(output.status.code(), Some(status), "{texts:?}");
    texts
}

#[tokio::test]
async fn the_api_warms_the_fleet_and_says_what_it_could_not() {
    let lab = lab().await;
    store_stale(&lab, "/stale").await;
    lab.origin.on("/stale", status(503));
    lab.origin.on("/down", status(503));
    lab.origin.on("/cut", ok("so").max_age(60).cut());
    let good = ["/a", "/a", "http://api.test/b?c=d", "https://api.test/e"];
    let urls = [good, ["/private", "/down", "/stale", "/cut"]].concat();
    let reply = warm(&lab, json!({ "urls": urls })).await.expect_status(200).json();
    assert_eq!([&reply["warmed"], &reply["failed"]], [4, 4], "{reply}");
    for (result, url) in reply["results"].as_array().unwrap().iter().zip(urls) {
        assert!(result["url"] == url && result["warm"] == good.contains(&url), "{result}");
    }
    for target in ["/a", "/b?c=d"] {
        lab.last().get(target).await.expect_hit_in("l2");
    }
}

#[tokio::test]
async fn a_bad_call_warms_nothing() {
    let lab = lab().await;
    for body in [json!({ "urls": [] }), json!({ "urls": ["/a", "b c"] }), json!({ "url": "/a" })] {
        warm(&lab, body).await.expect_admin_problem(400);
    }
    warm(&lab, json!({ "urls": vec!["/a"; 1001] })).await.expect_admin_problem(413);
    lab.origin.expect_calls(0);
}

#[tokio::test]
async fn the_command_warms_a_file_so_many_at_a_time() {
    let (lab, file) = (lab().await, NamedTempFile::new().unwrap());
    std::fs::write(&file, "# menus\n/a\n\n/b\r\n/c").unwrap();
    let gate = lab.origin.hold("/*", echo);
    let arguments = [file.path().to_str().unwrap(), "--concurrency", "2"];
    let (output, ()) = tokio::join!(run(lab.first().admin_address(), &arguments, "", 0), async {
        gate.reached_by(2).await;
        lab.origin.expect_calls(2);
        gate.open();
    });
    assert_eq!(output, ["warmed 3 of 3\n", ""]);
    lab.last().get("/c").await.expect_hit_in("l2");
}

#[tokio::test]
async fn the_command_reports_each_bad_line_and_goes_on() {
    let lab = lab().await;
    let input = format!("/private\nb c\n/{}\n/a\n", "long".repeat(20_000));
    let [out, errors] = run(lab.first().admin_address(), &["-", "--json"], &input, 1).await;
    let report: Value = serde_json::from_str(&out).unwrap();
    assert_eq!([&report["warmed"], &report["failed"]], [1, 3]);
    assert!(errors.contains("line 1: /private was not stored: 200") && errors.contains("line 2"));

    let closed = ClosedPort::reserve();
    let [_, errors] = run(closed.address(), &["-"], "/a\n/b\n", 1).await;
    assert_eq!(errors.matches("cannot reach the admin API").count(), 1);
}
