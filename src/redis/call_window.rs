//! This instance's own calls within the period of a `quota`. `turn.lua` counts the fleet's in the same way.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::{Moment, millis};
use crate::config::values::Rate;

/// Calls are counted in steps, so that a large quota takes no more memory than a small one.
const STEPS: u32 = 100;

/// A call reaches the origin a little after it was counted.
const TRANSIT: Duration = Duration::from_millis(50);

pub struct CallWindow {
    quota: Rate,
    /// When each step stops counting, and its calls.
    steps: VecDeque<(Moment, u32)>,
}

impl CallWindow {
    pub fn new(quota: Rate) -> Self {
        Self { quota, steps: VecDeque::new() }
    }

    /// The quota, how long a call counts, and the length of a step, as the script takes them.
    pub fn terms(&self) -> [u64; 3] {
        [self.quota.count.into(), millis(self.counts_for()), millis(self.step())]
    }

    pub fn add(&mut self, now: Moment) {
        self.count(now);
        let earliest_end = now + self.counts_for();
        match self.steps.back_mut() {
            Some((end, calls)) if *end >= earliest_end => *calls += 1,
            _ => self.steps.push_back((earliest_end + self.step(), 1)),
        }
    }

    pub fn count(&mut self, now: Moment) -> u32 {
        self.steps.retain(|(end, _)| now < *end);
        self.steps.iter().map(|(_, calls)| calls).sum()
    }

    /// Zero if `share` of the quota has room for a call. Otherwise the time until the oldest step ends.
    pub fn wait(&mut self, share: impl Fn(u32) -> u32, now: Moment) -> Duration {
        if self.count(now) < share(self.quota.count) {
            return Duration::ZERO;
        }
        self.steps.front().map_or(Duration::ZERO, |(end, _)| end.since(now))
    }

    fn counts_for(&self) -> Duration {
        self.quota.period + TRANSIT
    }

    fn step(&self) -> Duration {
        (self.quota.period / STEPS).max(Duration::from_millis(1))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_period_holds_more_than_the_quota_and_little_of_it_is_wasted(
            count in 1..6u32,
            gaps in prop::collection::vec(0..4000u64, 0..60),
        ) {
            let period = Duration::from_secs(10);
            let mut window = CallWindow::new(Rate { count, period });
            let mut now = Moment::default();
            let mut made = Vec::new();
            for gap in gaps {
                now = now + Duration::from_millis(gap);
                let within = |time| made.iter().filter(|&&call| now.since(call) < time).count() as u32;
                if window.wait(|whole| whole, now).is_zero() {
                    prop_assert!(within(period) < count);
                    window.add(now);
                    made.push(now);
                } else {
                    prop_assert!(within(period.mul_f64(1.02)) >= count);
                }
            }
        }
    }
}
