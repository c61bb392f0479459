//! The other instances that a purge must wait for. Pure: time is an argument.

use std::collections::HashMap;

use crate::clock::Moment;
use crate::purge::Position;

#[derive(Default)]
pub struct Roster {
    /// Changes when Redis has lost the list, or may have.
    list: String,
    /// From when this list can be taken for complete.
    settled: Option<Moment>,
    first_settled: Option<Moment>,
    members: HashMap<String, Member>,
}

#[derive(Default)]
struct Member {
    applied: Position,
    /// Set for one who was on a lost list and has not joined the new one.
    remembered_until: Option<Moment>,
}

impl Roster {
    /// Takes the whole list. If it is a new one, those missing from it count until `remember_until`.
    pub fn update(
        &mut self,
        list: String,
        settled: Moment,
        listed: Vec<(String, Position)>,
        remember_until: Moment,
    ) {
        let is_new = self.list != list;
        let mut earlier = std::mem::take(&mut self.members);
        for (id, applied) in listed {
            let known = earlier.remove(&id).unwrap_or_default().applied;
            self.members.insert(id.clone(), Member { applied: known, remembered_until: None });
            self.acknowledge(&id, applied);
        }
        for (id, mut member) in earlier {
            // Missing from the same list means that it left, or that its membership ran out.
            if is_new || member.remembered_until.is_some() {
                member.remembered_until.get_or_insert(remember_until);
                self.members.insert(id, member);
            }
        }
        if is_new {
            (self.list, self.settled) = (list, Some(settled));
            self.first_settled.get_or_insert(settled);
        }
    }

    pub fn forget_lapsed(&mut self, now: Moment) {
        self.members.retain(|_, member| member.remembered_until.is_none_or(|until| now < until));
    }

    pub fn acknowledge(&mut self, member: &str, applied: Position) {
        if let Some(member) = self.members.get_mut(member)
            && applied.epoch != 0
            && !member.applied.has_reached(applied)
        {
            member.applied = applied;
        }
    }

    pub fn others(&self) -> usize {
        self.members.len()
    }

    pub fn count_at(&self, position: Position) -> usize {
        self.members.values().filter(|member| member.applied.has_reached(position)).count()
    }

    pub fn confirms(&self, position: Position, now: Moment) -> bool {
        self.settled.is_some_and(|settled| settled <= now)
            && self.count_at(position) == self.others()
    }

    pub fn has_ever_settled(&self, now: Moment) -> bool {
        self.first_settled.is_some_and(|settled| settled <= now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HERE: Position = Position { epoch: 1, counter: 5 };

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    fn with_one_other() -> Roster {
        let mut roster = Roster::default();
        roster.update("first".into(), at(1), vec![("other".into(), Position::default())], at(0));
        roster
    }

    #[test]
    fn a_new_list_confirms_nothing_at_first() {
        let mut roster = with_one_other();
        roster.acknowledge("other", HERE);
        assert!(!roster.confirms(HERE, at(0)));
        assert!(roster.confirms(HERE, at(1)));
    }

    #[test]
    fn a_member_of_a_lost_list_counts_until_it_would_have_lapsed() {
        let mut roster = with_one_other();
        roster.update("second".into(), at(2), Vec::new(), at(15));
        roster.update("second".into(), at(2), Vec::new(), at(20));
        roster.forget_lapsed(at(14));
        assert!(!roster.confirms(HERE, at(14)));
        roster.forget_lapsed(at(15));
        assert!(roster.confirms(HERE, at(15)));
    }

    #[test]
    fn a_member_that_left_is_not_waited_for() {
        let mut roster = with_one_other();
        roster.update("first".into(), at(1), Vec::new(), at(15));
        assert!(roster.confirms(HERE, at(2)));
    }
}
