//! A barrier in the origin's script: the test decides when a reply goes on.

use tokio::sync::watch;

use super::wait::poll;

#[derive(Clone, Default)]
pub struct Gate {
    arrivals: watch::Sender<usize>,
    is_open: watch::Sender<bool>,
}

impl Gate {
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// While the gate is shut, this shows that `count` calls are at the origin in parallel.
    pub async fn reached_by(&self, count: usize) {
        poll(&format!("{count} to reach the gate"), async || {
            let arrivals = *self.arrivals.borrow();
            (arrivals >= count).then_some(()).ok_or_else(|| format!("{arrivals} did"))
        })
        .await;
    }

    pub fn is_reached(&self) -> bool {
        *self.arrivals.borrow() > 0
    }

    /// Lets through all who wait, and all who come later.
    pub fn open(&self) {
        self.is_open.send_replace(true);
    }

    pub async fn pass(&self) {
        self.arrivals.send_modify(|arrivals| *arrivals += 1);
        self.is_open.subscribe().wait_for(|open| *open).await.unwrap();
    }
}
