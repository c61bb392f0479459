//! An upstream's members: turns, the one retry, health checks and HTTPS.

use super::support::{echo, until_logged};
use crate::lab::{Authority, Call, ClosedPort, Lab, Origin, ok, request, reset, status, until};

/// Its members are the lab's origin, which answers `first`, and `second`.
async fn pool(second: &str, keys: &str) -> Lab {
    let mut lab = Lab::builder().without_redis().nodes(0).start().await;
    lab.origin.on("/*", ok("first"));
    lab.add_node(&format!(
        "[upstreams.origin]\nurl = ['{}', '{second}']\n{keys}",
        lab.origin.url()
    ))
    .await;
    lab
}

/// How many of ten such requests the first member answers. All must succeed.
async fn share_of_first(lab: &Lab, method: &str) -> usize {
    let mut share = 0;
    for _ in 0..10 {
        let response = lab.first().send(request(method, "/menu")).await;
        share += usize::from(response.expect_status(200).text() == "first");
    }
    share
}

#[tokio::test]
async fn members_take_turns_and_a_read_is_retried_on_another() {
    let second = Origin::start();
    // The breaker would spare the second member its retries.
    let lab = pool(&second.url(), "breaker.failures = 100").await;
    second.on("/*", ok("second"));
    assert_eq!(share_of_first(&lab, "GET").await, 5);
    for failure in [status(502), status(503), status(504), reset()] {
        second.on("/*", failure);
        assert_eq!(share_of_first(&lab, "GET").await, 10);
    }

    let before = second.calls().len() + lab.origin.calls().len();
    [&second, &lab.origin].iter().for_each(|origin| origin.on("/*", status(503)));
    lab.first().get("/menu").await.expect_status(503);
    assert_eq!(second.calls().len() + lab.origin.calls().len(), before + 2);
}

#[tokio::test]
async fn a_dead_member_fails_no_read_and_is_spared_writes() {
    let closed = ClosedPort::reserve();
    let breaker = "breaker = { failures = 3, cooldown = '10m' }";
    let lab = pool(&format!("http://{}", closed.address()), breaker).await;
    for method in ["GET", "POST"] {
        assert_eq!(share_of_first(&lab, method).await, 10);
    }
    assert_eq!(lab.first().metric("herdgate_origin_failures_total").await, 3);
    assert_eq!(lab.first().metric("herdgate_breaker_open").await, 1);
}

#[tokio::test]
async fn a_member_that_failed_once_gets_writes_again_without_any_read() {
    let second = Origin::start();
    let lab = pool(&second.url(), "breaker.cooldown = '100ms'").await;
    let write = async || lab.first().send(request("POST", "/menu")).await;
    second.on("/*", status(503));
    until("a write to fail", async || write().await.status() == 503).await;
    second.on("/*", ok("second"));
    until("it to get a write", async || write().await.text() == "second").await;
}

#[tokio::test]
async fn a_connection_closed_on_reuse_is_retried_for_a_get_and_never_for_a_write() {
    let lab = Lab::builder().without_redis().start().await;
    let node = lab.first();
    lab.origin.on("/*", |call: &Call| if call.number == 2 { reset() } else { ok("soup") });
    for _ in 0..2 {
        node.get("/menu").await.expect_body("soup");
    }
    lab.origin.expect_calls(3);
    assert_eq!(node.metric("herdgate_origin_failures_total").await, 0);

    lab.origin.on("/*", reset());
    for method in ["POST", "PUT", "DELETE"] {
        node.send(request(method, "/menu")).await.expect_problem(502);
    }
    lab.origin.expect_calls(6);
}

#[tokio::test]
async fn a_member_is_out_while_its_health_check_fails_unless_all_do() {
    const HEALTHY: &str = "herdgate_member_healthy";
    let second = Origin::start();
    second.on("/*", ok("second"));
    second.on("/healthz", status(500));
    let lab = pool(&second.url(), "health_path = '/healthz'").await;
    lab.first().until_metric(HEALTHY, 1).await;
    assert_eq!(share_of_first(&lab, "GET").await, 10);
    until_logged(lab.first(), "the health check fails", 1).await;

    lab.origin.on("/healthz", status(404));
    lab.first().until_metric(HEALTHY, 0).await;
    assert_eq!(share_of_first(&lab, "GET").await, 5);

    second.on("/healthz", ok(""));
    until_logged(lab.first(), "the health check passes again", 1).await;
    assert_eq!(share_of_first(&lab, "POST").await, 0);
}

#[tokio::test]
async fn an_https_origin_is_trusted_only_under_its_own_authority() {
    let mut lab = Lab::builder().without_redis().nodes(0).start().await;
    lab.origin.on("/*", echo);
    let authorities = [Authority::generate(), Authority::generate()];
    let url = format!("https://localhost:{}", authorities[0].front(&lab.origin));
    for authority in &authorities {
        lab.add_node(&format!("[upstreams.origin]\nurl = '{url}'\n{}", authority.setting())).await;
    }
    lab.first().get("/menu").await.expect_body("/menu").expect_stored();
    lab.last().get("/menu").await.expect_problem(502).expect_says("detail=origin-unreachable");
    until_logged(lab.last(), "certificate", 1).await;
    lab.origin.expect_calls(1);
}
