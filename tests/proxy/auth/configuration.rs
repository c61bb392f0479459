//! What `check` and `explain` say about authentication.

use serde_json::{Value, json};

use super::shop::{SECRET, Shop, auth_tables, read_as};
use crate::lab::herdgate;

/// The report of `herdgate check --json`.
fn check(config: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("upstreams.api.url = 'http://127.0.0.1:1'\n{config}")).unwrap();
    let output = herdgate().args(["check", "--json"]).arg(file.path()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["ok"], output.status.success());
    report
}

fn with_route(keys: &str) -> String {
    format!("{}\n[[routes]]\npath = '/a'\n{keys}", auth_tables())
}

#[test]
fn each_mistake_is_refused_by_its_key() {
    let jwt = |keys| format!("auth.a.jwt = {{ issuer = 'i', audience = false, {keys} }}");
    let private_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    for (config, field) in [
        (with_route("auth = 'user'"), "routes[0].auth"),
        (with_route("auth = true"), "routes[0].auth"),
        (with_route("share_by = ['tenant']"), "routes[0].share_by"),
        (with_route("tags = ['{claim.tenant}']"), "routes[0].tags"),
        (with_route("auth = 'users'\nshare_by = ['{claim.tenant}']"), "routes[0].share_by"),
        (with_route("auth = 'users'\nscope = 'public'"), "routes[0].scope"),
        (with_route("auth = 'users'\nkeep_warm = ['/a']"), "routes[0].keep_warm"),
        (
            with_route("auth = 'users'\nrequest_headers.set.Authorization = 'x'"),
            "routes[0].request_headers",
        ),
        (
            with_route("auth = 'users'\nkey.ignore_headers = ['authorization']"),
            "routes[0].key.ignore_headers",
        ),
        (
            with_route("scope = 'user'\nkey.ignore_headers = ['AUTHORIZATION']"),
            "routes[0].key.ignore_headers",
        ),
        ("auth.a.from = 'cookie:id'".into(), "auth.a"),
        ("auth.a.jwt = { secret = 's', audience = 'api' }".into(), "auth.a.jwt.issuer"),
        ("auth.a.jwt = { secret = 's', issuer = 'i' }".into(), "auth.a.jwt.audience"),
        (jwt("secret = 's', jwks_url = 'https://id.test'".into()), "auth.a.jwt"),
        (jwt("jwks_url = '/keys'".into()), "auth.a.jwt.jwks_url"),
        (jwt("secret = '-----BEGIN PUBLIC KEY-----'".into()), "auth.a.jwt.secret"),
        (jwt("public_key = 'missing.pem'".into()), "auth.a.jwt.public_key"),
        (jwt(format!("public_key = {private_key:?}")), "auth.a.jwt.public_key"),
        ("auth.a.check.path = 'http://id.test/whoami'".into(), "auth.a.check.path"),
        ("auth.a.check = { path = '/me', tags = ['{id}'] }".into(), "auth.a.check.tags"),
        ("auth.a.check = { path = '/me', ttl = '0s' }".into(), "auth.a.check.ttl"),
        ("auth.a.check = { path = '/me', upstream = 'id' }".into(), "auth.a.check.upstream"),
    ] {
        let report = check(&config);
        assert_eq!(report["field"], field, "{config}\n{report}");
        assert!(report["line"].is_number() && !report.to_string().contains("PRIVATE"), "{report}");
    }
}

#[test]
fn a_risky_setting_passes_with_a_warning() {
    let jwt = |keys| format!("auth.a.jwt = {{ issuer = 'i', audience = 'a', {keys} }}");
    for (config, field) in [
        (with_route("request_headers.set.X-API-Key = 'hush'"), json!("routes[0].request_headers")),
        (with_route("request_headers.set.X-Env = 'prod'"), Value::Null),
        (
            "auth.a.check.path = '/me'\nroutes = [{ path = '/a', auth = 'a', share_by = [] }]"
                .into(),
            json!("routes[0].share_by"),
        ),
        (jwt("secret = 'hush'"), json!("auth.a.jwt.secret")),
        (jwt("jwks_url = 'http://id.test/keys'"), json!("auth.a.jwt.jwks_url")),
        (jwt("jwks_url = 'http://[::1]:8000/keys'"), Value::Null),
    ] {
        let report = check(&config);
        assert_eq!((&report["ok"], &report["warnings"][0]["field"]), (&json!(true), &field));
        assert!(!report.to_string().contains("hush"));
    }
}

#[tokio::test]
async fn explain_names_the_claims_and_what_else_keeps_callers_apart() {
    let routes = "defaults = { auth = 'users', share_by = ['tenant'], ttl = '10m' }
        routes = [{ path = '/products' }, { path = '/open', auth = false }]";
    let (lab, shop) = Shop::open(1, routes).await;
    let read = read_as(&shop.token(json!({})), "/products").header("Cookie", "theme=dark");
    lab.first().send(read).await.expect_stored();
    let line = format!("Authorization: Bearer {}", shop.token(json!({ "sub": "ben" })));
    let explain = async |url| {
        lab.first().command(&["explain", url, "-H", &line, "-H", "Cookie: theme=dark"]).await
    };
    let said = explain("http://api.test/products").await;
    for part in ["Cached:", "users, shared by claim.tenant", "their `cookie` is the same"] {
        assert!(said.contains(part) && !said.contains(SECRET), "{said}");
    }
    assert!(explain("/open").await.starts_with("Not cached (credentials)"));
}
