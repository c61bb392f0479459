//! The other instances, and how long a purge must wait for each.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::LONGEST_LEASE;
use super::rule::SafetyRule;
use crate::clock::{Moment, millis};
use crate::purge::LogPosition;

/// The id must contain a dot: version 0.2 waits out the lease only of members whose id has one.
pub fn member_id(machine: &str, random: u64) -> String {
    let machine = machine.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{machine}.{random:016x}")
}

/// What a member writes about itself with each exchange.
#[derive(Debug, PartialEq)]
pub struct MemberDetails {
    /// Counts its exchanges.
    pub beat: u64,
    pub lease: Duration,
    pub version: String,
    /// A digest of its configuration.
    pub config: String,
}

impl MemberDetails {
    /// Later versions may add words.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self {
            beat: words.next()?.parse().ok()?,
            lease: Duration::from_millis(words.next()?.parse().ok()?),
            version: words.next()?.into(),
            config: words.next()?.into(),
        })
    }
}

impl fmt::Display for MemberDetails {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { beat, lease, version, config } = self;
        write!(out, "{beat} {} {version} {config}", millis(*lease))
    }
}

/// One line of the list in Redis.
pub struct ListedMember {
    pub id: String,
    pub applied: LogPosition,
    /// Changes whenever the member may have renewed its lease.
    pub renewal: String,
    pub details: Option<MemberDetails>,
}

/// When a record went into the log.
#[derive(Clone, Copy, Default)]
pub struct Append {
    pub position: LogPosition,
    /// Redis appended it between `sent` and `answered`.
    pub sent: Moment,
    pub answered: Moment,
}

#[derive(Default)]
pub struct Membership {
    /// The list's id. It changes when Redis has lost the list, or may have.
    list: String,
    completeness: Completeness,
    /// When the exchange that brought `members` was sent.
    read: Moment,
    members: BTreeMap<String, KnownMember>,
}

/// A new list lacks instances that still hold a lease from before.
#[derive(Clone, Copy, Default, PartialEq)]
enum Completeness {
    #[default]
    Unknown,
    From(Moment),
    Complete,
}

struct KnownMember {
    applied: LogPosition,
    renewal: String,
    /// When this instance first saw that renewal.
    renewal_seen: Moment,
    lease: Duration,
}

impl Membership {
    /// `is_complete` is Redis's note that some instance has already waited for this list.
    pub fn note_list(&mut self, list: String, is_complete: bool) {
        if self.list != list {
            self.list = list;
            self.completeness = Completeness::Unknown;
            self.members.clear();
        }
        if is_complete {
            self.completeness = Completeness::Complete;
        }
    }

    pub fn replace(
        &mut self,
        listed: impl Iterator<Item = ListedMember>,
        sent: Moment,
        now: Moment,
    ) {
        // A member that is no longer listed has left, or was removed after its lease had ended.
        let mut earlier = std::mem::take(&mut self.members);
        for ListedMember { id, applied, renewal, details } in listed {
            let known = earlier.remove(&id);
            let unchanged = known.as_ref().filter(|known| known.renewal == renewal);
            let member = KnownMember {
                applied: known.as_ref().map(|known| known.applied).unwrap_or_default(),
                renewal_seen: unchanged.map_or(now, |known| known.renewal_seen),
                renewal,
                lease: details.map_or(LONGEST_LEASE, |details| details.lease),
            };
            self.members.insert(id.clone(), member);
            self.acknowledge(&id, applied);
        }
        self.read = sent;
    }

    /// The primary was the true one at `verified`. Any lease from an earlier list began before
    /// that, so it ends within `LONGEST_LEASE` of `now`.
    pub fn note_verified(&mut self, verified: Moment, now: Moment) {
        self.completeness = match self.completeness {
            _ if !SafetyRule::NewListWaits.is_on() => Completeness::Complete,
            Completeness::Unknown => Completeness::From(now + LONGEST_LEASE),
            Completeness::From(from) if from <= verified => Completeness::Complete,
            other => other,
        };
    }

    pub fn acknowledge(&mut self, member: &str, applied: LogPosition) {
        if let Some(member) = self.members.get_mut(member)
            && applied.epoch != 0
            && !member.applied.has_reached(applied)
        {
            member.applied = applied;
        }
    }

    /// The list's id, once the list is complete.
    pub fn complete_list(&self) -> Option<&str> {
        (self.completeness == Completeness::Complete).then_some(&self.list)
    }

    /// When a new list will be complete.
    pub fn completes_at(&self) -> Option<Moment> {
        match self.completeness {
            Completeness::From(from) => Some(from),
            Completeness::Unknown | Completeness::Complete => None,
        }
    }

    pub fn last_read(&self) -> Moment {
        self.read
    }

    pub fn others(&self) -> usize {
        self.members.len()
    }

    pub fn count_at(&self, position: LogPosition) -> usize {
        self.members.values().filter(|member| member.applied.has_reached(position)).count()
    }

    /// The time by which every member has applied the record or lost its lease. `None` until the
    /// list is complete.
    pub fn safe_from(&self, append: Append) -> Option<Moment> {
        self.complete_list()?;
        let mut safe_from = append.sent;
        for member in self.members.values() {
            if member.applied.has_reached(append.position) || !SafetyRule::WaitForMembers.is_on() {
                continue;
            }
            // Any exchange after the append reads the record. So a lease without it began before
            // the append, and no later than the last renewal that was seen after the append.
            let began_by = if self.read >= append.sent {
                append.answered.min(member.renewal_seen)
            } else {
                append.answered
            };
            safe_from = safe_from.max(began_by + member.lease);
        }
        Some(safe_from)
    }

    /// Members whose lease had ended by `verified`, each with its last renewal. Redis removes one
    /// only if that is still its last, so a step of Redis's clock cannot drop a live member.
    pub fn lapsed(&self, verified: Moment) -> impl Iterator<Item = (&str, &str)> {
        let known_until = verified.min(self.read);
        self.members
            .iter()
            .filter(move |(_, member)| member.renewal_seen + member.lease <= known_until)
            .map(|(id, member)| (id.as_str(), member.renewal.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HERE: LogPosition = LogPosition { epoch: 1, counter: 5 };
    const OTHER: &str = "other.1";

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    fn append_at(second: u64) -> Append {
        Append { position: HERE, sent: at(second), answered: at(second) }
    }

    fn read(membership: &mut Membership, second: u64, listed: &[(&str, &str)]) {
        let member = |&(id, renewal): &(&str, &str)| ListedMember {
            id: id.into(),
            applied: LogPosition::default(),
            renewal: renewal.into(),
            details: None,
        };
        membership.replace(listed.iter().map(member), at(second), at(second));
    }

    fn with(member: &str) -> Membership {
        let mut membership = Membership::default();
        membership.note_list("first".into(), true);
        read(&mut membership, 1, &[(member, "1")]);
        membership
    }

    #[test]
    fn a_new_list_confirms_nothing_at_first() {
        let mut membership = Membership::default();
        membership.note_list("first".into(), false);
        membership.note_verified(at(1), at(1));
        assert_eq!(membership.safe_from(append_at(1)), None);
        membership.note_verified(at(2), at(2));
        assert_eq!(membership.safe_from(append_at(1)), Some(at(1)));
    }

    #[test]
    fn a_member_is_waited_out_unless_it_is_seen_to_have_been_silent() {
        let mut membership = with(OTHER);
        assert_eq!(membership.safe_from(append_at(5)), Some(at(6)));
        read(&mut membership, 5, &[(OTHER, "1")]);
        assert_eq!(membership.safe_from(append_at(5)), Some(at(5)));
        read(&mut membership, 7, &[(OTHER, "2")]);
        assert_eq!(membership.safe_from(append_at(7)), Some(at(8)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn details_survive_with_words_added(beat: u64, lease: u32, version in "[!-~]{1,9}", more in "( [a-z]+){0,2}") {
            let lease = Duration::from_millis(lease.into());
            let details = MemberDetails { beat, lease, version, config: "ab".into() };
            prop_assert_eq!(MemberDetails::parse(&format!("{details}{more}")), Some(details));
        }
    }
}
