//! All that may have changed a reply: writes and rows, in one form.

use std::collections::{BTreeSet, HashMap};

use http::Method;

use super::recorded::{Recorded, Span};
use super::timeline::Timeline;
use super::traffic::RecordedTraffic;
use super::values::{Holes, Values};
use crate::config::RouteTable;
use crate::config::file::Action;
use crate::journal::JournalRow;
use crate::purge::{Effect, fields_of};

pub struct Events {
    pub sources: Vec<Source>,
    pub kinds: Vec<Kind>,
    pub timeline: Timeline<Event>,
    pub gaps: Timeline<()>,
}

/// A route that is written to, or a table.
pub struct Source {
    pub place: Place,
    /// A route's path parameters come first.
    pub holes: Holes,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// Its index in the table of routes.
    Route(usize),
    Table {
        database: String,
        name: String,
    },
}

/// The events that one rule can take.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    pub source: usize,
    pub verb: Verb,
    /// The fields that are sent, or the columns that change. `None` if they are not known.
    pub fields: Option<BTreeSet<String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Verb {
    Write(Method),
    Row(Action),
}

pub struct Event {
    pub kind: usize,
    pub values: Values,
    /// It may have done nothing, so it does not show what its kind leaves alone.
    pub has_failed: bool,
    /// For an example. A row has none.
    pub path: Box<str>,
}

#[derive(Default)]
struct EventsBuilder {
    sources: Vec<Source>,
    source_indices: HashMap<Place, usize>,
    kinds: Vec<Kind>,
    kind_indices: HashMap<Kind, usize>,
    events: Vec<(Span, Event)>,
}

impl Events {
    pub fn of(traffic: &RecordedTraffic, table: &RouteTable) -> Self {
        let mut builder = EventsBuilder::default();
        for exchange in traffic.purging() {
            if let Some(write) = Recorded::new(&exchange, table)
                && write.is_write()
                && Effect::of(write.status).may_have_changed_data()
            {
                builder.add_write(&write);
            }
        }
        for row in traffic.rows() {
            builder.add_row(row);
        }
        let EventsBuilder { sources, kinds, events, .. } = builder;
        let gaps = traffic.gaps.iter().map(|&gap| (gap, ())).collect();
        Self {
            sources,
            kinds,
            timeline: Timeline::new(events, traffic.margin),
            gaps: Timeline::new(gaps, traffic.margin),
        }
    }

    /// Whether the origin may have changed in this time.
    pub fn may_touch(&self, span: Span) -> bool {
        !self.timeline.around(span).is_empty() || !self.gaps.around(span).is_empty()
    }

    pub fn source_of(&self, kind: usize) -> &Source {
        &self.sources[self.kinds[kind].source]
    }

    /// Like `PATCH /albums/{id}` or `UPDATE albums`.
    pub fn name_of(&self, kind: usize, table: &RouteTable) -> String {
        let place = match &self.source_of(kind).place {
            Place::Route(route) => &table.all[*route].name,
            Place::Table { name, .. } => name,
        };
        format!("{} {place}", self.kinds[kind].verb.name())
    }

    /// With its fields.
    pub fn full_name_of(&self, kind: usize, table: &RouteTable) -> String {
        let name = self.name_of(kind, table);
        match &self.kinds[kind].fields {
            Some(fields) if fields.is_empty() => name,
            Some(fields) => {
                format!("{name} ({})", Vec::from_iter(fields.iter().map(String::as_str)).join(", "))
            }
            None => format!("{name} (fields unknown)"),
        }
    }
}

impl Verb {
    pub fn name(&self) -> &str {
        match self {
            Self::Write(method) => method.as_str(),
            Self::Row(Action::Insert) => "INSERT",
            Self::Row(Action::Update) => "UPDATE",
            Self::Row(Action::Delete) => "DELETE",
        }
    }
}

impl EventsBuilder {
    fn add_write(&mut self, write: &Recorded) {
        let source = self.source(Place::Route(write.route));
        let holes = &mut self.sources[source].holes;
        let in_bodies = write.exchange.values.found.keys().cloned();
        let mut values = Values::default();
        for name in write.holes_in_request().into_iter().chain(in_bodies) {
            if let Some(hole) = holes.index_of(&name)
                && let Some(texts) = write.fill(holes.template(hole))
            {
                values.add(hole, &texts);
            }
        }
        let methods = write.request.writing_methods(write.settings);
        let fields = fields_of(&write.request, &write.body_values());
        // One GraphQL mutation says nothing about another that sends the same fields.
        let fields = fields.filter(|fields| !fields.contains("query") && methods.len() == 1);
        let method = match methods.into_iter().next() {
            Some(method) if method != Method::HEAD => method,
            _ => Method::GET,
        };
        let kind = self.kind(Kind { source, verb: Verb::Write(method), fields });
        let has_failed = write.status.is_server_error();
        self.events.push((
            write.span,
            Event { kind, values, has_failed, path: write.request.target.path().into() },
        ));
    }

    fn add_row(&mut self, row: JournalRow) {
        let source = self.source(Place::Table { database: row.database, name: row.table });
        let mut values = Values::default();
        for (name, texts) in &row.values.found {
            if let Some(hole) = self.sources[source].holes.index_of(name) {
                values.add(hole, texts);
            }
        }
        let kind =
            self.kind(Kind { source, verb: Verb::Row(row.action), fields: row.values.fields });
        let span = Span { start: row.at, end: row.at.saturating_add(row.us) };
        self.events.push((span, Event { kind, values, has_failed: false, path: Box::default() }));
    }

    fn source(&mut self, place: Place) -> usize {
        *self.source_indices.entry(place).or_insert_with_key(|place| {
            self.sources.push(Source { place: place.clone(), holes: Holes::default() });
            self.sources.len() - 1
        })
    }

    fn kind(&mut self, kind: Kind) -> usize {
        *self.kind_indices.entry(kind).or_insert_with_key(|kind| {
            self.kinds.push(kind.clone());
            self.kinds.len() - 1
        })
    }
}
