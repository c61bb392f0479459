//! `rate_limit`.

use crate::lab::{Lab, Request, get, numbered, request};

fn from(client: &str, target: &str) -> Request {
    get(target).header("X-Forwarded-For", client)
}

async fn limited(per: &str, trusted: &str) -> Lab {
    let config = format!(
        "server.trusted_proxies = [{trusted}]\n[[routes]]\npath = ['/a/{{id}}', '/b/{{id}}']\nrate_limit = {{ misses = '2/h', per = '{per}' }}"
    );
    let lab = Lab::builder().nodes(2).config(&config).start_ready().await;
    lab.origin.on("/*", numbered);
    for target in ["/a/1", "/b/1"] {
        lab.first().send(from("192.0.2.1", target)).await.expect_stored();
    }
    lab
}

#[tokio::test]
async fn only_what_would_reach_the_origin_is_limited() {
    let lab = limited("client", "'127.0.0.1'").await;
    let (node, ann) = (lab.first(), |target| from("192.0.2.1", target));
    let refused = node.send(ann("/a/2")).await;
    refused.expect_problem(429).expect_says("detail=rate-limited");
    assert!((1700..=1800).contains(&refused.header("Retry-After").unwrap().parse().unwrap()));
    for (name, value) in [("Authorization", "Bearer ann"), ("If-Match", "*")] {
        node.send(ann("/a/1").header(name, value)).await.expect_problem(429);
    }
    lab.origin.expect_calls(2);
    lab.until_idle().await;

    node.send(ann("/a/1")).await.expect_hit_in("l1");
    lab.last().send(ann("/a/2")).await.expect_stored();
    node.send(ann("/a/2")).await.expect_hit_in("l2");
    node.send(from("192.0.2.2", "/a/3")).await.expect_stored();
    node.send(request("PUT", "/a/3").header("X-Forwarded-For", "192.0.2.1"))
        .await
        .expect_status(200);
}

#[tokio::test]
async fn another_address_helps_neither_per_route_nor_from_an_untrusted_peer() {
    for (per, trusted) in [("route", "'127.0.0.1'"), ("client", "")] {
        limited(per, trusted)
            .await
            .first()
            .send(from("192.0.2.2", "/a/2"))
            .await
            .expect_problem(429);
    }
}

#[tokio::test]
async fn a_waiter_is_not_refused_for_its_leaders_limit() {
    let lab = limited("client", "'127.0.0.1'").await;
    lab.redis().pause();
    let leader = lab.first().spawn(from("192.0.2.1", "/a/2"));
    lab.first().until_waiting(1).await;
    let waiter = lab.first().spawn(from("192.0.2.2", "/a/2"));
    lab.first().until_waiting(2).await;
    lab.redis().resume();
    leader.await.expect_problem(429);
    waiter.await.expect_status(200);
}
