//! No credential or secret is written down anywhere.

use serde_json::json;

use super::shop::{SECRET, Shop, auth_tables, claims, post_as, read_as, sign};
use crate::lab::{Lab, admin_post, get, herdgate, until};

#[tokio::test]
async fn none_appears_in_a_log_a_metric_redis_or_the_admin_api() {
    let routes = "
        server.access_log = 'json'
        defaults.ttl = '10m'
        routes = [
            { path = '/jwt', auth = 'users', share_by = ['tenant'], tags = ['of:{claim.tenant}'] },
            { path = '/check', auth = 'sessions' },
            { path = '/user', scope = 'user' },
            { path = '/logout', logout = true },
        ]";
    let mut lab = Lab::builder().nodes(0).config(&auth_tables()).config(routes).start().await;
    let mut verbose = herdgate();
    verbose.env("HERDGATE_LOG", "trace");
    lab.add_node_running(verbose, "").await;
    let (node, shop) = (lab.first(), Shop::default());
    shop.hold(&lab, "/*").open();

    // Some origins repeat the credential in the answer to a check.
    let session = shop.accept("opaque-session".into(), claims(json!({ "key": "opaque-session" })));
    let credentials = [shop.token(json!({})), session, sign(&claims(json!({})), "forged")];
    let mut seen = String::new();
    for credential in &credentials {
        for url in ["/jwt", "/check", "/user"] {
            node.send(read_as(credential, url)).await;
            let headers = [format!("Authorization: Bearer {credential}")];
            let question = json!({ "url": format!("http://api.test{url}"), "headers": headers });
            seen += &node.admin(admin_post("/explain", &question)).await.expect_status(200).text();
        }
    }
    for path in ["/metrics", "/status", "/entries"] {
        seen += &node.admin(get(path).header("Host", "localhost")).await.expect_status(200).text();
    }
    assert!(seen.contains("of:north") && lab.redis().contains("user:ann").await);
    node.send(post_as(&credentials[0], "/logout")).await.expect_status(200);
    until("the access log", async || node.log().contains("\"path\":\"/logout\"")).await;
    seen += &node.log();

    for secret in credentials.iter().flat_map(|token| token.rsplit('.').take(2)).chain([SECRET]) {
        assert!(!seen.contains(secret) && !lab.redis().contains(secret).await, "{secret}");
    }
}
