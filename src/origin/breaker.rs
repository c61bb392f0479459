//! The circuit breaker. Pure: time is an argument.

use std::time::Duration;

use crate::clock::Moment;
use crate::config::file;

pub struct Breaker {
    settings: file::Breaker,
    failures_in_a_row: u32,
    doubted_until: Moment,
    /// Set while it is open.
    next_probe: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Ordinary,
    Probe,
}

impl Breaker {
    pub fn new(settings: file::Breaker) -> Self {
        Self { settings, failures_in_a_row: 0, doubted_until: Moment::default(), next_probe: None }
    }

    pub fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Its last request failed. The doubt lapses, or a pool that gets only writes would lose the
    /// member for good; it outlasts a cooldown, so that reads have the first try.
    pub fn is_in_doubt(&self, now: Moment) -> bool {
        self.failures_in_a_row > 0 && now < self.doubted_until
    }

    /// How long it is until a request would be admitted.
    pub fn wait(&self, now: Moment) -> Duration {
        self.next_probe.map_or(Duration::ZERO, |probe| probe.since(now))
    }

    /// The next probe is due a cooldown after this one began, so one that hangs blocks nothing.
    pub fn admit(&mut self, now: Moment) -> Option<Admission> {
        match &mut self.next_probe {
            None => Some(Admission::Ordinary),
            Some(due) if *due <= now => {
                *due = now + self.settings.cooldown.0;
                Some(Admission::Probe)
            }
            Some(_) => None,
        }
    }

    pub fn record(&mut self, admission: Admission, succeeded: bool, now: Moment) {
        // Requests from before it opened say nothing about the origin now.
        if self.is_open() && admission == Admission::Ordinary {
            return;
        }
        if succeeded {
            (self.failures_in_a_row, self.next_probe) = (0, None);
        } else {
            self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
            self.doubted_until = now + self.settings.cooldown.0 * 2;
            if self.failures_in_a_row >= self.settings.failures {
                self.next_probe.get_or_insert(now + self.settings.cooldown.0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Admission::{Ordinary, Probe};
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    fn after(results: &[bool]) -> Breaker {
        let mut breaker = Breaker::new(file::Breaker { failures: 2, ..Default::default() });
        results.iter().for_each(|succeeded| breaker.record(Ordinary, *succeeded, at(0)));
        breaker
    }

    #[test]
    fn only_failures_in_a_row_open_it() {
        assert!(!after(&[false, true, false]).is_open());
        assert!(after(&[false, false, true]).is_open());
    }

    #[test]
    fn one_probe_goes_in_each_cooldown_until_one_succeeds() {
        let mut breaker = after(&[false, false]);
        let admitted = [4, 5, 9, 10].map(|second| breaker.admit(at(second)));
        assert_eq!(admitted, [None, Some(Probe), None, Some(Probe)]);
        breaker.record(Probe, true, at(11));
        assert_eq!(breaker.admit(at(11)), Some(Ordinary));
    }
}
