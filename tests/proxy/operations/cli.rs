//! The commands, as a new user would type them.

use tempfile::TempDir;

use crate::lab::{Node, Origin, Redis, herdgate, ok};

const UPSTREAM: &str = "[upstreams.api]\nurl = 'http://127.0.0.1:3000'\n";

/// The exit status and standard error of `herdgate check` on a file with this content.
fn check(config: &str) -> (Option<i32>, String) {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("herdgate.toml"), config).unwrap();
    let output =
        herdgate().args(["check", "herdgate.toml"]).current_dir(&directory).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn check_accepts_the_smallest_file() {
    let (status, errors) = check(UPSTREAM);
    assert_eq!(status, Some(0), "{errors}");
}

#[test]
fn check_names_the_file_line_field_and_mend() {
    for (mistake, clues) in [
        ("tll = '60s'", ["tll", "did you mean `ttl`"]),
        ("upstream = 'apu'", ["upstream", "did you mean `api`"]),
        ("ttl = 'soon'", ["ttl", "soon"]),
        ("host = '${HERDGATE_UNSET}'", ["host", "HERDGATE_UNSET"]),
    ] {
        let (status, errors) = check(&format!("{UPSTREAM}[[routes]]\npath = '/x'\n{mistake}\n"));
        assert_eq!(status, Some(1), "{mistake}: {errors}");
        assert!(errors.contains("herdgate.toml:5"), "{errors}");
        assert!(clues.iter().all(|clue| errors.contains(clue)), "{errors}");
    }
}

#[test]
fn check_refuses_two_routes_that_tie() {
    let routes = "[[routes]]\npath = '/x/{id}'\n[[routes]]\npath = '/x/{name}'\n";
    let (status, errors) = check(&format!("{UPSTREAM}{routes}"));
    assert_eq!(status, Some(1), "{errors}");
    assert!(errors.contains("/x/{"), "{errors}");
}

#[test]
fn check_refuses_an_admin_listener_that_is_open_to_all() {
    for (admin, expected) in [
        ("listen = '0.0.0.0:9090'", 1),
        ("token = ''", 1),
        ("listen = '0.0.0.0:9090'\ntoken = 'open-sesame'", 0),
    ] {
        let (status, errors) = check(&format!("{UPSTREAM}[admin]\n{admin}\n"));
        assert_eq!(status, Some(expected), "{admin}: {errors}");
        assert_eq!(errors.contains("token"), expected == 1, "{errors}");
    }
}

#[test]
fn check_names_a_file_that_is_missing() {
    let output = herdgate().args(["check", "no-such-file.toml"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no-such-file.toml"));
}

#[test]
fn wrong_usage_exits_with_2() {
    let output = herdgate().args(["serve", "--no-such-option"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}

#[tokio::test]
async fn the_demo_serves_cached_albums_with_no_redis() {
    let demo = Node::run(&["demo"]).await;
    let miss = demo.get("/albums/7").await;
    assert_eq!(miss.expect_stored().json()["id"], 7);
    demo.get("/albums/7").await.expect_body(miss.text()).expect_hit_in("l1");
    demo.get("/albums/201").await.expect_status(404);
}

#[tokio::test]
async fn serve_needs_only_an_upstream_and_a_ttl() {
    let origin = Origin::start();
    origin.on("/menu", ok("soup"));
    let node = Node::run(&["serve", "--upstream", &origin.url(), "--ttl", "60s"]).await;
    node.get("/menu").await.expect_body("soup").expect_stored();
    node.get("/menu").await.expect_body("soup").expect_hit_in("l1");
    origin.expect_calls(1);
}

#[tokio::test]
async fn instances_given_the_same_redis_on_the_command_line_share_a_cache() {
    let (origin, redis) = (Origin::start(), Redis::start().await);
    origin.on("/menu", ok("soup").max_age(60));
    let redis_url = format!("redis://{}", redis.address());
    let arguments = ["serve", "--upstream", &origin.url(), "--redis", &redis_url];
    let (first, second) = (Node::run(&arguments).await, Node::run(&arguments).await);
    first.until_status("ready").await;
    second.until_status("ready").await;

    first.get("/menu").await.expect_stored();
    second.get("/menu").await.expect_body("soup").expect_hit_in("l2");
}

#[test]
fn a_huge_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 32).unwrap();
    let output = crate::lab::herdgate().arg("check").arg(file.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("larger than 8 MiB"), "{output:?}");
}
