//! What a read and an event must have in common for a rule to apply.
//!
//! Path parameters narrow from the left only, as the tree of resources does. After them comes at
//! most one link, such as "the reply mentions the write's `{id}`".

use super::values::{Holes, Values};
use crate::journal::IN_REPLIES;
use crate::pattern::{Pattern, Segment};

pub const MAX_LINKS: usize = 32;

/// A hole of the read and one of the event, which must share a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub in_read: usize,
    pub in_event: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Condition {
    /// How many of the read's path parameters must be the event's too.
    pub depth: u8,
    /// An index into `Pairing::links`.
    pub link: Option<u8>,
}

/// All that one read and one event have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Common {
    depth: u8,
    /// A bit for each of `Pairing::links`.
    links: u32,
}

/// How the reads of one route are compared with the events of one source.
#[derive(Default)]
pub struct Pairing {
    /// For the read's first path parameters, the event's holes that name the same things.
    pub prefix: Vec<usize>,
    pub links: Vec<Link>,
    /// How many path parameters the read has. They are its first holes.
    parameters: usize,
}

impl Condition {
    pub fn holds(self, common: Common) -> bool {
        common.depth >= self.depth && self.link.is_none_or(|link| common.links >> link & 1 == 1)
    }

    /// True if it holds wherever `other` does.
    pub fn includes(self, other: Self) -> bool {
        self.depth <= other.depth && (self.link.is_none() || self.link == other.link)
    }

    pub fn without_link(self) -> Self {
        Self { link: None, ..self }
    }
}

impl Pairing {
    /// `write` is the pattern of a source that is a route.
    pub fn new(read: &Pattern, write: Option<(&Pattern, &Holes)>) -> Self {
        let mut prefix = Vec::new();
        if let Some((write, holes)) = write {
            // Two parameters name the same thing if they follow the same word, as in `/users/{id}` and
            // `/admin/users/{user}`, or have the same name, if that says more than `id`.
            let partner = |(place, name)| {
                let by_place = places(write).find(|(other, _)| *other == place);
                let by_name = || places(write).find(|(_, other)| *other == name && name != "id");
                holes.find(by_place.or_else(by_name)?.1)
            };
            prefix.extend(places(read).take(u8::MAX.into()).map_while(partner));
        }
        Self { prefix, links: Vec::new(), parameters: read.names().count() }
    }

    pub fn deepest(&self) -> Condition {
        Condition { depth: self.prefix.len() as u8, link: None }
    }

    /// Its index. `None` if there is no room, or no condition could use it.
    pub fn add_link(&mut self, link: Link) -> Option<u8> {
        let skips_a_parameter = link.in_read < self.parameters && link.in_read > self.prefix.len();
        if skips_a_parameter || self.prefix.get(link.in_read) == Some(&link.in_event) {
            return None;
        }
        if !self.links.contains(&link) && self.links.len() < MAX_LINKS {
            self.links.push(link);
        }
        self.links.iter().position(|own| *own == link).map(|index| index as u8)
    }

    pub fn link_of(&self, condition: Condition) -> Option<Link> {
        condition.link.map(|index| self.links[usize::from(index)])
    }

    /// True if its link is an id in the read's reply. Those holes follow the path parameters.
    pub fn is_mention(&self, condition: Condition) -> bool {
        let in_reply = self.parameters..self.parameters + IN_REPLIES.len();
        self.link_of(condition).is_some_and(|link| in_reply.contains(&link.in_read))
    }

    /// False if the condition would leave out a path parameter before its link.
    pub fn allows(&self, condition: Condition) -> bool {
        self.link_of(condition).is_none_or(|link| {
            link.in_read >= self.parameters || link.in_read == usize::from(condition.depth)
        })
    }

    /// A value that is not known matches any, as it does in a tag.
    pub fn common(&self, read: &Values, event: &Values) -> Common {
        if self.prefix.is_empty() && self.links.is_empty() {
            return Common::default();
        }
        let shared = read.shared_with(event);
        let holds = |in_read: usize, in_event: usize| {
            shared[in_read] >> in_event & 1 == 1 || !read.knows(in_read) || !event.knows(in_event)
        };
        let depth = self
            .prefix
            .iter()
            .enumerate()
            .take_while(|&(in_read, &in_event)| holds(in_read, in_event))
            .count();
        let mut links = 0;
        for (index, link) in self.links.iter().enumerate() {
            links |= u32::from(holds(link.in_read, link.in_event)) << index;
        }
        Common { depth: depth as u8, links }
    }

    pub fn conditions_met(&self, common: Common) -> impl Iterator<Item = Condition> {
        let links = (0..self.links.len() as u8).filter(move |link| common.links >> link & 1 == 1);
        let links = links.map(Some).chain([None]);
        let all = links
            .flat_map(move |link| (0..=common.depth).map(move |depth| Condition { depth, link }));
        all.filter(|&condition| self.allows(condition))
    }
}

/// For each parameter: the last word before it and how far back that is, and its name.
fn places<'a>(pattern: &'a Pattern) -> impl Iterator<Item = ((&'a str, usize), &'a str)> {
    let mut place = ("", 0);
    let parameter = move |segment: &'a Segment| match segment {
        Segment::Literal(word) => {
            place = (word.as_str(), 0);
            None
        }
        Segment::Parameter(name, _) | Segment::Rest(name) => {
            place.1 += 1;
            Some((place, name.as_str()))
        }
    };
    pattern.segments().iter().filter_map(parameter).take(super::values::MAX_HOLES)
}
