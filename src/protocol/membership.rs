//! The other instances, and how long a purge must wait for each.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::LONGEST_LEASE;
use super::rule::Rule;
use crate::clock::{Moment, millis};
use crate::purge::LogPosition;

/// Version 0.1 has no dot in its id. It keeps its entries across epochs, counting on being waited
/// for during all of `member_ttl`, so its lease must not be waited out.
const CAN_BE_WAITED_OUT: char = '.';

pub fn member_id(machine: &str, random: u64) -> String {
    let machine = machine.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{machine}{CAN_BE_WAITED_OUT}{random:016x}")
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
    /// These two enclose the moment.
    pub sent: Moment,
    pub answered: Moment,
}

#[derive(Default)]
pub struct Membership {
    /// Changes when Redis has lost the list, or may have.
    list: String,
    completeness: Completeness,
    /// When the exchange that brought `members` was sent.
    read: Moment,
    members: BTreeMap<String, Member>,
}

/// A new list lacks instances that still hold a lease from before.
#[derive(Clone, Copy, Default, PartialEq)]
enum Completeness {
    #[default]
    Unknown,
    From(Moment),
    Complete,
}

struct Member {
    applied: LogPosition,
    renewal: String,
    /// When this instance first saw that renewal.
    renewal_seen: Moment,
    lease: Duration,
    /// For version 0.1, if it was on a lost list and has not joined the new one.
    remembered_until: Option<Moment>,
}

impl Membership {
    /// `is_complete` is Redis's note that some instance has already waited for this list.
    pub fn note_list(&mut self, list: String, is_complete: bool, remember_until: Moment) {
        if self.list != list {
            (self.list, self.completeness) = (list, Completeness::Unknown);
            self.members.retain(|id, _| !id.contains(CAN_BE_WAITED_OUT));
            for member in self.members.values_mut() {
                member.remembered_until.get_or_insert(remember_until);
            }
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
        let mut earlier = std::mem::take(&mut self.members);
        for ListedMember { id, applied, renewal, details } in listed {
            let known = earlier.remove(&id);
            let unchanged = known.as_ref().filter(|known| known.renewal == renewal);
            let member = Member {
                applied: known.as_ref().map(|known| known.applied).unwrap_or_default(),
                renewal_seen: unchanged.map_or(now, |known| known.renewal_seen),
                renewal,
                lease: details.map_or(LONGEST_LEASE, |details| details.lease),
                remembered_until: None,
            };
            self.members.insert(id.clone(), member);
            self.acknowledge(&id, applied);
        }
        // Whoever else is missing has left, or was removed after its lease had ended.
        earlier.retain(|_, member| member.remembered_until.is_some());
        self.members.append(&mut earlier);
        self.read = sent;
    }

    /// The primary is known to have been the true one at `verified`. All leases that came from
    /// elsewhere began before that, and so before `now`.
    pub fn note_verified(&mut self, verified: Moment, now: Moment) {
        self.completeness = match self.completeness {
            _ if !Rule::NewListWaits.is_on() => Completeness::Complete,
            Completeness::Unknown => Completeness::From(now + LONGEST_LEASE),
            Completeness::From(from) if from <= verified => Completeness::Complete,
            other => other,
        };
        self.members.retain(|_, member| member.remembered_until.is_none_or(|until| now < until));
    }

    pub fn acknowledge(&mut self, member: &str, applied: LogPosition) {
        if let Some(member) = self.members.get_mut(member)
            && applied.epoch != 0
            && !member.applied.has_reached(applied)
        {
            member.applied = applied;
        }
    }

    /// The list's name, once it can be taken for complete.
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

    /// From when no instance holds a lease that lacks the record. `None` if that is not known yet.
    pub fn safe_from(&self, append: Append) -> Option<Moment> {
        self.complete_list()?;
        let mut behind = self.members.iter().filter(|(_, member)| {
            !member.applied.has_reached(append.position) && Rule::WaitForMembers.is_on()
        });
        behind.try_fold(append.sent, |latest, (id, member)| {
            // Any exchange after the append reads the record. So a lease without it began before
            // the append, and no later than the last renewal that was seen after the append.
            let began_by = if self.read >= append.sent {
                append.answered.min(member.renewal_seen)
            } else {
                append.answered
            };
            id.contains(CAN_BE_WAITED_OUT).then(|| latest.max(began_by + member.lease))
        })
    }

    /// Members whose lease had ended by `verified`, each with its last renewal. Redis removes one
    /// only if that is still its last, so a step of Redis's clock cannot drop a live member.
    pub fn lapsed(&self, verified: Moment) -> impl Iterator<Item = (&str, &str)> {
        let lapsed = move |(_, member): &(&String, &Member)| {
            member.remembered_until.is_none()
                && member.renewal_seen + member.lease <= verified.min(self.read)
        };
        self.members.iter().filter(lapsed).map(|(id, member)| (&**id, &*member.renewal))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HERE: LogPosition = LogPosition { epoch: 1, counter: 5 };
    const CURRENT: &str = "other.1";
    const RELEASED: &str = "other-1";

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
        membership.note_list("first".into(), true, at(0));
        read(&mut membership, 1, &[(member, "1")]);
        membership
    }

    #[test]
    fn a_new_list_confirms_nothing_at_first() {
        let mut membership = Membership::default();
        membership.note_list("first".into(), false, at(0));
        membership.note_verified(at(1), at(1));
        assert_eq!(membership.safe_from(append_at(1)), None);
        membership.note_verified(at(2), at(2));
        assert_eq!(membership.safe_from(append_at(1)), Some(at(1)));
    }

    #[test]
    fn a_member_is_waited_out_unless_it_is_seen_to_have_been_silent() {
        let mut membership = with(CURRENT);
        assert_eq!(membership.safe_from(append_at(5)), Some(at(6)));
        read(&mut membership, 5, &[(CURRENT, "1")]);
        assert_eq!(membership.safe_from(append_at(5)), Some(at(5)));
        read(&mut membership, 7, &[(CURRENT, "2")]);
        assert_eq!(membership.safe_from(append_at(7)), Some(at(8)));
    }

    #[test]
    fn the_released_version_counts_until_it_would_have_lapsed_even_if_the_list_is_lost() {
        let mut membership = with(RELEASED);
        membership.note_list("second".into(), true, at(15));
        read(&mut membership, 2, &[]);
        membership.note_verified(at(14), at(14));
        assert_eq!(membership.safe_from(append_at(3)), None);
        membership.note_verified(at(15), at(15));
        assert_eq!(membership.safe_from(append_at(3)), Some(at(3)));
    }

    #[test]
    fn a_member_that_left_is_not_waited_for() {
        let mut membership = with(RELEASED);
        read(&mut membership, 2, &[]);
        assert_eq!(membership.safe_from(append_at(2)), Some(at(2)));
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
