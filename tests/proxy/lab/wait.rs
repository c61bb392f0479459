//! Every wait has a deadline, so that a hang fails with a message.

use std::time::Duration;

/// Far more than anything should need: it finds hangs and says nothing about speed.
const DEADLINE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub async fn within_deadline<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls until `probe` gives `Ok`. On a timeout, the last `Err` says what it saw instead.
pub async fn poll<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = tokio::time::Instant::now() + DEADLINE;
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(seen) if tokio::time::Instant::now() > deadline => {
                panic!("timed out waiting for {what}: {seen}")
            }
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    poll(what, async || {
        condition().await.then_some(()).ok_or_else(|| "it never happened".to_owned())
    })
    .await;
}
