//! The parts of a composed route, checked against each other.

use super::error::suggest;
use super::file;
use super::route_check::check_parameter;
use super::values::Url;
use crate::pattern::Template;

const MAX_PARTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Part {
    pub name: String,
    pub path: Template,
    pub optional: bool,
    /// The indices of the parts whose fields this part's path uses.
    pub needs: Vec<usize>,
}

impl Part {
    /// The path with a sample value in each hole. `None` if that is not a plain path.
    pub(super) fn example(&self) -> Option<Url> {
        let path = self.path.fill(|_| Some("1".into()))?;
        let url: Url = path.parse().ok()?;
        url.0.host().is_none().then_some(url)
    }
}

/// An error is the key to change, and the message.
pub(super) fn parts(keys: &file::Route) -> Result<Vec<Part>, (String, String)> {
    let Some(listed) = &keys.compose else { return Ok(Vec::new()) };
    if !(1..=MAX_PARTS).contains(&listed.len()) {
        return Err((
            "compose".into(),
            format!("give 1 to {MAX_PARTS} parts, like album = {{ path = \"/albums/{{id}}\" }}"),
        ));
    }
    let mut parts = Vec::new();
    for (name, file::Part { path, optional }) in listed {
        let blame = |message| (format!("compose.{name}.path"), message);
        let mut part =
            Part { name: name.clone(), path: path.clone(), optional: *optional, needs: Vec::new() };
        for hole in path.names() {
            if let Some((other, _)) = hole.split_once('.') {
                let Some(index) = listed.keys().position(|name| name == other) else {
                    let hint = suggest(other, listed.keys().map(String::as_str));
                    return Err(blame(format!("there is no part `{other}`; {hint}")));
                };
                part.needs.push(index);
            } else if !keys.params.get(hole).is_some_and(|param| param.required) {
                check_parameter(hole, keys).map_err(blame)?;
            }
        }
        if part.example().is_none() {
            return Err(blame("a part is a path; write it like \"/albums/{id}\"".into()));
        }
        parts.push(part);
    }
    check_no_cycle(&parts)?;
    Ok(parts)
}

fn check_no_cycle(parts: &[Part]) -> Result<(), (String, String)> {
    let mut can_run = vec![false; parts.len()];
    // Each pass frees at least one more part, unless the rest wait on a cycle.
    for _ in parts {
        for (index, part) in parts.iter().enumerate() {
            can_run[index] = part.needs.iter().all(|&other| can_run[other]);
        }
    }
    let stuck: Vec<_> = parts
        .iter()
        .zip(can_run)
        .filter(|(_, runs)| !runs)
        .map(|(part, _)| part.name.as_str())
        .collect();
    match stuck.first() {
        Some(first) => Err((
            format!("compose.{first}.path"),
            format!("a cycle keeps `{}` waiting; break it", stuck.join("`, `")),
        )),
        None => Ok(()),
    }
}
