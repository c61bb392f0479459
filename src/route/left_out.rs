//! What `key_read` removed from a request, kept in case the request is forwarded unchanged.

use http::{HeaderName, HeaderValue};

use super::{Request, Target};

#[derive(Clone, Default)]
pub struct LeftOut {
    /// All the lines of each header that was changed.
    lines: Vec<(HeaderName, HeaderValue)>,
    /// The target before its query was filtered.
    target: Option<Box<Target>>,
    /// A credential was removed, so restoring it changes who the origin thinks is asking.
    pub has_credentials: bool,
}

impl LeftOut {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.target.is_none()
    }

    /// Call it before the header is changed.
    pub(super) fn save_header(&mut self, request: &Request, name: &HeaderName) {
        if self.lines.iter().all(|(saved, _)| saved != name) {
            let lines = request.headers.get_all(name).iter();
            self.lines.extend(lines.map(|line| (name.clone(), line.clone())));
        }
    }

    pub(super) fn save_target(&mut self, request: &Request) {
        self.target = Some(request.target.clone().into());
    }

    pub fn restore(&self, request: &mut Request) {
        for (name, _) in &self.lines {
            request.headers.remove(name);
        }
        for (name, line) in &self.lines {
            request.headers.append(name, line.clone());
        }
        if let Some(target) = &self.target {
            request.target = Target::clone(target);
        }
    }
}
