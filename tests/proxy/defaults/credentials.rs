//! Credentials in queries and in replies, and the end of a session.

use serde_json::json;

use super::{INIT, TTL, call_number, fleet};
use crate::auth::shop::{SECRET, claims, now, sign, until_past};
use crate::lab::{admin_post, get, ok, status};

#[tokio::test]
async fn a_credential_in_a_reply_is_treated_like_a_cookie() {
    for keys in [TTL, INIT] {
        let lab = fleet(&format!("{keys}\nidentity = ['header:X-Basket']")).await;
        for name in ["Basket-Token", "X-Auth-Token", "X-Session-Id", "Authorization", "X-Basket"] {
            let path = format!("/{name}");
            lab.origin.on(&path, ok("[]").header(name, "new-secret"));
            for read in [get(&path), get(&path), get(&path).header("Authorization", "Bearer ann")] {
                let reply = lab.first().send(read).await;
                assert!(!reply.expect_header(name, "new-secret").says("stored"), "{reply}");
            }
        }
        assert!(!lab.redis().contains("new-secret").await);
    }
}

#[tokio::test]
async fn strip_touches_only_what_is_stored_and_neither_html_nor_a_logout() {
    let lab = fleet(&format!("{TTL}\nset_cookie = 'strip'")).await;
    lab.origin.on("/list", ok("[]").header("Set-Cookie", "a=1").header("X-Auth-Token", "t"));
    let stored = lab.first().get("/list").await;
    stored.expect_stored().expect_no_header("Set-Cookie").expect_no_header("X-Auth-Token");

    for (path, reply, cookie) in [
        ("/form", ok("<form>").header("Content-Type", "Text/HTML; charset=utf-8"), "csrf=1"),
        ("/sign-in", status(302), "session=1"),
        ("/logout", ok("{}"), "session=; Max-Age=0"),
    ] {
        lab.origin.on(path, reply.header("Set-Cookie", cookie));
        lab.first().get(path).await.expect_header("Set-Cookie", cookie);
        lab.last().get(path).await.expect_header("Set-Cookie", cookie);
    }
}

#[tokio::test]
async fn a_ttl_does_not_apply_to_a_token_in_the_query() {
    let lab = fleet(&format!("{TTL}\nidentity = ['query:member']")).await;
    lab.origin.on("/*", call_number);
    for name in ["access_token", "key", "apiKey", "member"] {
        lab.first().get(&format!("/a?{name}=1")).await.expect_not_stored("credentials");
    }
    lab.first().get("/a?pageToken=1&sort_key=2").await.expect_stored();
}

#[tokio::test]
async fn a_token_in_the_query_ends_when_it_is_refused_or_expires() {
    for keys in [INIT, "ttl = '5m'\nscope = 'public'"] {
        let lab = fleet(keys).await;
        lab.origin.on("/*", call_number);
        lab.origin.on("/refuse", status(401));
        for node in &lab.nodes {
            node.get("/inbox?access_token=ann").await.expect_body("1");
        }
        lab.first().get("/refuse?access_token=ann").await.expect_status(401);
        lab.last().get("/inbox?access_token=ann").await.expect_body("3");

        let expiry = now() + 2.0;
        let inbox = format!("/inbox?key={}", sign(&claims(json!({ "exp": expiry })), SECRET));
        lab.first().get(&inbox).await;
        until_past(expiry).await;
        lab.first().get(&inbox).await.expect_not_stored("token-expired");
    }
}

#[tokio::test]
async fn an_address_can_be_the_identity() {
    let lab = fleet("ttl = '5m'\nscope = 'user'\nidentity = ['address']").await;
    lab.origin.on("/*", call_number);
    let from = |address| get("/quota").header("X-Forwarded-For", address);
    lab.first().send(from("192.0.2.1")).await.expect_body("1");
    lab.first().send(from("192.0.2.2")).await.expect_body("2");
    lab.last().send(from("192.0.2.1")).await.expect_body("1");
}

#[tokio::test]
async fn no_admin_reply_shows_a_token_from_a_query() {
    let lab = fleet(INIT).await;
    let node = lab.first();
    let url = "http://api.test/record?page=1&access_token=HUSH";
    let link = "</record?page=2&access_token=HUSH>; rel=\"next\"";
    let gate = lab.origin.hold("/record", ok("private HUSH").header("Link", link));
    let read = node.spawn_get(url.trim_start_matches("http://api.test"));
    gate.reached().await;
    let mut replies = vec![node.status().await.to_string()];
    gate.open();
    read.await.expect_stored();

    let entries = node.admin(get("/entries").header("Host", "localhost")).await.text();
    replies.push(entries);
    replies.push(node.command(&["show", "/record", "--json"]).await);
    replies.push(node.command(&["show", url, "--json"]).await);
    replies.push(node.admin(admin_post("/explain", &json!({ "url": url }))).await.text());
    replies.push(node.admin(admin_post("/warm", &json!({ "urls": [url] }))).await.text());
    for reply in replies {
        assert!(reply.contains("access_token={hidden}") && !reply.contains("HUSH"), "{reply}");
    }

    let as_shown = "api.test/record?page=1&access_token={hidden}";
    node.purge(json!({ "urls": [as_shown] })).await.expect_confirmed_by(2);
    node.get("/record?page=1&access_token=HUSH").await.expect_stored();
}

#[tokio::test]
async fn a_reply_that_clears_a_session_cookie_ends_that_session_alone() {
    let lab = fleet(INIT).await;
    lab.origin.on("/*", call_number);
    let is_cached =
        async |cookie: &str| lab.last().send(get("/me").header("Cookie", cookie)).await.says("hit");
    for (cookie, clears, ends) in [
        ("sessionid=ann; theme=dark", "sessionid=; Max-Age=0", true),
        ("i_am=ben", "i_am=deleted; expires=Thu, 01-Jan-1970 00:00:01 GMT", true),
        ("member=dee; sidebar=open", "member=; Max-Age=0", true),
        ("App.Identity=0123456789abcdef; App.Session=1", "App.Identity=; Max-Age=0", true),
        ("i_am=fay; csrftoken=0123456789abcdef", "i_am=; Max-Age=0", true),
        ("App.Cookies=0123456789abcdeg; App.Antiforgery=0123456789abcdef", "App.Cookies=", true),
        ("sessionid=gus", "sessionid=gus; Expires=Fri, 1 Jan 2100 00:00:00 UTC", false),
        ("sessionid=eve; logged_in=true", "logged_in=; Max-Age=0", false),
        ("sessionid=cai; notice=saved", "notice=; Max-Age=0", false),
    ] {
        is_cached("sessionid=bystander; logged_in=true").await;
        is_cached(cookie).await;
        lab.origin.on("/leave", status(302).header("Set-Cookie", clears));
        lab.first().send(get("/leave").header("Cookie", cookie)).await.expect_status(302);
        assert_eq!(is_cached(cookie).await, !ends, "{cookie}");
        assert!(is_cached("sessionid=bystander; logged_in=true").await);
    }
}

#[tokio::test]
async fn an_empty_token_does_not_hide_the_credential_that_a_401_ends() {
    let lab = fleet("ttl = '60s'\nscope = 'user'").await;
    lab.origin.on("/me", ok("ann"));
    lab.origin.on("/other", status(401));
    let as_ann = |path| get(path).header("Authorization", "Bearer null").header("X-Api-Key", "ann");
    lab.first().send(as_ann("/me")).await.expect_stored();
    lab.first().send(as_ann("/other")).await.expect_status(401);
    lab.last().send(as_ann("/me")).await.expect_stored();
}
