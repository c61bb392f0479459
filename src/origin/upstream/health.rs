//! Polls a member's `health_path` for as long as the member exists.

use std::sync::Weak;
use std::time::Duration;

use axum::body::Body;
use http::header::{HOST, USER_AGENT};
use tokio::time::{sleep, timeout};

use super::{Member, forward};

const PAUSE: Duration = Duration::from_secs(1);
const FAILURES_TO_DROP: u32 = 2;
const MAX_BODY: usize = 64 << 10;

pub async fn watch(member: Weak<Member>, path: String, time_limit: Duration) {
    let mut failures: u32 = 0;
    while let Some(member) = member.upgrade() {
        let health = timeout(time_limit, check(&member, &path))
            .await
            .unwrap_or(Err("no answer in time".into()));
        failures = if health.is_ok() { 0 } else { failures.saturating_add(1) };
        if failures == 0 || failures >= FAILURES_TO_DROP {
            member.set_health(health);
        }
        drop(member);
        sleep(PAUSE).await;
    }
}

async fn check(member: &Member, path: &str) -> Result<(), String> {
    let request = http::Request::get(format!("{}{path}", member.url.base))
        .header(HOST, forward::own_host(&member.url))
        .header(USER_AGENT, "herdgate-health")
        .body(Body::empty())
        .map_err(|error| error.to_string())?;
    let response = member.client.send(request).await.map_err(|failure| failure.cause)?;
    let status = response.status();
    // Read to its end, so that the connection can be used again.
    axum::body::to_bytes(Body::new(response.into_body()), MAX_BODY).await.ok();
    if status.is_success() || status.is_redirection() { Ok(()) } else { Err(status.to_string()) }
}
