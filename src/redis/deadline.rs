//! Time limits on calls to Redis that do not take a busy runtime for a silent server.

use std::time::Duration;

use crate::clock::{Moment, sleep_until};

/// Ends a little after a call's deadline. In a busy runtime, the connection's task may not yet have
/// had its turns to send the call and to read the reply. That is no fault of Redis's.
pub async fn give_up_at(deadline: impl Fn() -> Moment) {
    const TURNS: usize = 3;
    loop {
        sleep_until(&deadline).await;
        for _ in 0..TURNS {
            tokio::task::yield_now().await;
        }
        // Those turns may have brought earlier replies, which move the deadline.
        if deadline() <= Moment::now() {
            return;
        }
    }
}

/// `None` if the call has not ended within `limit`.
pub async fn within<T>(limit: Duration, call: impl Future<Output = T>) -> Option<T> {
    let deadline = Moment::now() + limit;
    tokio::select! {
        biased;
        reply = call => Some(reply),
        () = give_up_at(|| deadline) => None,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_deadline_that_moves_during_the_last_turns_counts() {
        let deadline = Cell::new(Moment::now());
        let mut giving_up = pin!(give_up_at(|| deadline.get()));
        assert_eq!(giving_up.as_mut().now_or_never(), None);
        deadline.set(Moment::now() + Duration::from_secs(60));
        assert!((0..10).all(|_| giving_up.as_mut().now_or_never().is_none()));
    }
}
