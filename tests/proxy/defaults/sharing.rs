//! What an origin's headers allow herdgate to share.

use super::{INIT, TTL, fleet};
use crate::lab::{Call, Lab, get, ok, status};

const LONG_AGO: &str = "Tue, 03 Mar 2020 10:00:00 GMT";

fn caller(call: &Call) -> String {
    call.header("Authorization").or(call.header("Cookie")).unwrap_or("nobody".into())
}

#[tokio::test]
async fn must_revalidate_neither_shares_nor_revalidates_across_users() {
    for keys in [TTL, INIT] {
        let lab = fleet(keys).await;
        for age in [60, 0] {
            lab.origin.on("/*", move |call: &Call| {
                let reply = match call.header("If-None-Match") {
                    Some(_) => status(304),
                    None => ok(caller(call)),
                };
                reply
                    .cache_control(&format!("max-age={age}, must-revalidate"))
                    .header("ETag", "\"1\"")
            });
            for header in ["Authorization", "Cookie"] {
                let path = format!("/{age}/{header}");
                for user in ["session=ann", "session=ben"] {
                    lab.first().send(get(&path).header(header, user)).await.expect_body(user);
                }
                lab.first().get(&path).await.expect_body("nobody");
            }
        }
    }
}

#[tokio::test]
async fn public_is_no_leave_to_share_across_cookies() {
    let lab = fleet("").await;
    for (path, directives) in [("/public", "public, max-age=60"), ("/shared", "s-maxage=60")] {
        lab.origin.on(path, move |call: &Call| ok(caller(call)).cache_control(directives));
        let as_ann = get(path).header("Cookie", "session=ann");
        lab.first().send(as_ann.clone()).await.expect_not_stored("credentials");
        lab.last().get(path).await.expect_body("nobody").expect_stored();
        lab.last().send(as_ann).await.expect_body("session=ann");
    }
}

#[tokio::test]
async fn a_lifetime_is_guessed_only_when_asked_for() {
    for (config, is_kept) in [("", false), ("defaults.guess_lifetime = true", true)] {
        let lab = Lab::builder().without_redis().config(config).start().await;
        lab.origin.on("/*", ok("soup").header("Last-Modified", LONG_AGO));
        lab.first().get("/menu").await;
        assert_eq!(lab.first().get("/menu").await.says("hit"), is_kept, "{config}");
    }
}

#[tokio::test]
async fn ignore_origin_lifts_nothing_for_guests() {
    let lab = fleet(&format!("{INIT}\nignore_origin = ['freshness', 'no-store', 'private']")).await;
    for word in ["no-store", "private"] {
        let path = format!("/{word}");
        lab.origin.on(&path, ok("a one-time code").cache_control(word));
        lab.first().get(&path).await.expect_not_stored(word);
        for (name, value) in [
            ("Cookie", "cookie_consent=yes; tz=UTC"),
            ("Cookie", "sessionid="),
            ("Cookie", "tz=America/New_York; store_id=3"),
            ("Cookie", "logged_in=no; is_authenticated=0; user_id=0"),
            ("Authorization", "Token null"),
            ("Authorization", "Bearer null"),
        ] {
            lab.first().send(get(&path).header(name, value)).await.expect_not_stored(word);
        }
        let as_ann = get(&path).header("Cookie", "session=ann");
        lab.first().send(as_ann).await.expect_stored();
    }
}
