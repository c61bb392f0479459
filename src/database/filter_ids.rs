//! Tells a filter of the ids that rows have made, so that it does not deny them.

use super::row::Action;
use crate::config::Filter;
use crate::config::file::ParamType;
use crate::pattern::Shape;
use crate::purge::Label;
use crate::route::FilledTags;

pub struct FilterIds {
    name: String,
    kind: ParamType,
    /// Its routes' tags that hold just the id, like `album:{id}`. A row that gives such a tag has that id.
    tags: Vec<Shape>,
}

impl FilterIds {
    pub fn of(filter: &Filter) -> Self {
        let mut tags = Vec::new();
        for route in &filter.routes {
            let id = route.exists.as_ref().and_then(|exists| exists.key.only_name());
            let own = route.tags.iter().filter(|tag| id.is_some_and(|id| tag.names().eq([id])));
            tags.extend(own.map(|tag| tag.shape()));
        }
        Self { name: filter.name.clone(), kind: filter.kind, tags }
    }

    pub fn new_ids(&self, action: Action, old: &FilledTags, new: &FilledTags) -> Vec<Label> {
        let cannot_tell = self.tags.is_empty() && action == Action::Insert;
        if cannot_tell || new.unfilled.iter().any(|shape| self.tags.contains(shape)) {
            return vec![Label::unknown_ids(&self.name)];
        }
        let gained = new.tags.iter().filter(|tag| !old.tags.contains(tag));
        let ids =
            gained.flat_map(|tag| self.tags.iter().filter_map(|shape| shape.between_ends(tag)));
        ids.filter_map(|id| self.kind.canonical(id)).map(|id| Label::id(&self.name, &id)).collect()
    }
}
