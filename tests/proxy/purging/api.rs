//! What `POST /purge` refuses. A refusal changes nothing.

use serde_json::json;

use crate::lab::{Lab, get, numbered, on_each_backend, purge, request};

#[tokio::test]
async fn bad_input_gets_a_problem_and_purges_nothing() {
    let bodies = [
        ("", 400),
        ("{}", 400),
        ("[]", 400),
        ("null", 400),
        (r#"{"urls":["/menu"]"#, 400),
        (r#"{"urls":["/menu"]} {}"#, 400),
        (r#"{"urls":[],"all":false}"#, 400),
        (r#"{"soft":true}"#, 400),
        (r#"{"urls":"/menu"}"#, 400),
        (r#"{"urls":["/menu",7]}"#, 400),
        (r#"{"all":"true"}"#, 400),
        (r#"{"urls":["/menu"],"tag":["x"]}"#, 400),
        (r#"{"urls":["/menu","not a url"]}"#, 400),
        (r#"{"urls":["/menu",""]}"#, 400),
        (r#"{"urls":["/menu"],"prefixes":[""]}"#, 400),
        (r#"{"urls":["/menu"],"tags":[""]}"#, 400),
        (&json!({ "urls": ["/menu"], "tags": vec!["t"; 1000] }).to_string(), 413),
        (&padded(r#"{"urls":["/menu"]}"#, (1 << 20) + 1), 413),
    ];
    on_each_backend("", async |lab| {
        let refetched = lab.refetched_after(&["/menu"], async || {
            for (body, status) in bodies {
                println!("{body:.60}");
                let response = lab.last().admin(purge(&json!({})).body(body)).await;
                assert!(response.expect_admin_problem(status).json()["detail"].is_string());
            }
        });
        assert_eq!(refetched.await, [""; 0]);
        assert_eq!(lab.total("herdgate_purges_total").await, 0);
    })
    .await;
}

fn padded(json: &str, length: usize) -> String {
    json.to_owned() + &" ".repeat(length - json.len())
}

async fn warm_lab(config: &str) -> Lab {
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/menu", numbered);
    lab.first().get("/menu").await.expect_stored();
    lab
}

#[tokio::test]
async fn input_at_the_limits_is_accepted() {
    let lab = warm_lab("").await;
    let order = json!({ "urls": ["/menu"], "tags": vec!["t"; 999] });
    let largest = purge(&order).body(padded(&order.to_string(), 1 << 20));
    lab.first().admin(largest).await.expect_confirmed_by(1);
    lab.first().get("/menu").await.expect_stored();
}

#[tokio::test]
async fn a_token_guards_purges_but_not_probes() {
    let lab = warm_lab("admin.token = 'open-sesame'").await;
    let (node, all) = (lab.first(), purge(&json!({ "all": true })));
    node.admin(all.clone()).await.expect_admin_problem(401);
    for wrong in
        ["Bearer", "Bearer open", "Bearer open-sesame2", "Basic open-sesame", "open-sesame"]
    {
        node.admin(all.clone().header("Authorization", wrong)).await.expect_admin_problem(401);
    }
    node.get("/menu").await.expect_hit();
    for probe in ["/healthz", "/readyz", "/metrics"] {
        node.admin(get(probe)).await.expect_status(200);
    }

    let allowed = all.header("Authorization", "Bearer open-sesame").header("Host", "admin.test");
    allowed.send(node.admin_address()).await.expect_confirmed_by(1);
    node.get("/menu").await.expect_stored();
    assert!(!node.log().contains("open-sesame"));
}

#[tokio::test]
async fn a_web_page_cannot_purge() {
    let lab = warm_lab("").await;
    let (node, all) = (lab.first(), purge(&json!({ "all": true })));
    node.admin(request("POST", "/purge").body(r#"{"all":true}"#)).await.expect_admin_problem(415);
    for simple in
        ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"]
    {
        node.admin(all.clone().header("Content-Type", simple)).await.expect_admin_problem(415);
    }
    for host in ["page.test", "localhost.page.test", "127.0.0.1.page.test:9090"] {
        all.clone().header("Host", host).send(node.admin_address()).await.expect_admin_problem(403);
    }
    node.admin(get("/purge?all=true")).await.expect_status(405);
    node.get("/menu").await.expect_hit();

    let all = all.header("Content-Type", "application/json; charset=utf-8");
    for host in ["localhost:9090", "127.0.0.1", "[::1]:9090"] {
        all.clone().header("Host", host).send(node.admin_address()).await.expect_confirmed_by(1);
    }
}
