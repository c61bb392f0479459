//! Steps that many of these tests share.

use std::time::{Duration, SystemTime};

use crate::lab::{BareOrigin, Call, Lab, Reply, Request, Response, get, ok, until};

pub type Fields<'a> = &'a [(&'a str, &'a str)];

/// One instance without Redis, with a route for every path if there are `keys` for it.
pub async fn alone(keys: &str) -> Lab {
    let builder = Lab::builder().without_redis();
    if keys.is_empty() { builder } else { builder.catch_all(keys) }.start().await
}

pub async fn before_bare_origin(config: &str) -> (Lab, BareOrigin) {
    let origin = BareOrigin::start();
    (Lab::builder().without_redis().config(&origin.config()).config(config).start().await, origin)
}

pub fn reply_with(reply: Reply, fields: Fields) -> Reply {
    fields.iter().fold(reply, |reply, (name, value)| reply.header(name, value))
}

pub fn get_with(target: &str, fields: Fields) -> Request {
    fields.iter().fold(get(target), |request, (name, value)| request.header(name, value))
}

/// The HTTP date this many seconds from now.
pub fn date(seconds: i64) -> String {
    let (now, distance) = (SystemTime::now(), Duration::from_secs(seconds.unsigned_abs()));
    httpdate::fmt_http_date(if seconds < 0 { now - distance } else { now + distance })
}

/// A reply with two seconds of its `max-age` left: enough to be stored on a loaded machine.
pub fn expiring(body: &str, more_directives: &str) -> Reply {
    let directives = format!("max-age=60, {more_directives}");
    ok(body).cache_control(directives.trim_end_matches(", ")).header("Age", "58")
}

/// Waits out every [`expiring`] reply stored so far without touching one, by watching a younger one.
pub async fn until_expired(lab: &Lab) {
    let target = format!("/hourglass?{}", lab.origin.calls().len());
    lab.origin.on("/hourglass", expiring("sand", "public, must-revalidate"));
    // With a credential, so that it is stored under any scope.
    let look = get(&target).header("Authorization", "Bearer hourglass");
    lab.first().send(look.clone()).await.expect_stored();
    until("two seconds to pass", async || !lab.first().send(look.clone()).await.says("hit")).await;
}

pub fn calls_to(lab: &Lab, path: &str) -> Vec<Call> {
    lab.origin.calls().into_iter().filter(|call| call.path() == path).collect()
}

/// `rule` is `stale-while-revalidate` or `stale-if-error`.
#[track_caller]
pub fn expect_stale(response: &Response, body: &str, rule: &str) {
    response.expect_body(body).expect_hit().expect_says(&format!("detail={rule}"));
    assert!(response.lifetime() <= response.age(), "it has time to live: {response}");
}

/// Whether the list in this header has `member`, in any case.
pub fn lists(response: &Response, name: &str, member: &str) -> bool {
    let list = response.header(name).unwrap_or_default();
    list.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(member))
}
