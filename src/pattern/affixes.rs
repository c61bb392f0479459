//! The text that stands beside a parameter in its segment.

/// `Users(` and `)` for `Users({id})`. Both are in normal form.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Affixes {
    pub before: String,
    pub after: String,
}

impl Affixes {
    /// The parameter's value in a segment of a normal path. Letter case is not compared.
    pub(super) fn strip_in_any_case<'a>(&self, segment: &'a str) -> Option<&'a str> {
        let (before, rest) = segment.split_at_checked(self.before.len())?;
        let (value, after) = rest.split_at_checked(rest.len().checked_sub(self.after.len())?)?;
        let fits =
            before.eq_ignore_ascii_case(&self.before) && after.eq_ignore_ascii_case(&self.after);
        let ends_within_escape = value.bytes().rev().take(2).any(|byte| byte == b'%');
        (fits && !value.is_empty() && !ends_within_escape).then_some(value)
    }

    pub(super) fn have_same_case_in(&self, segment: &str) -> bool {
        segment.starts_with(&self.before) && segment.ends_with(&self.after)
    }

    pub fn around(&self, value: &str) -> String {
        [&self.before, value, &self.after].concat()
    }

    /// More text is more specific, and text in front more so than text behind.
    pub(super) fn specificity(&self) -> (usize, usize) {
        (self.before.len() + self.after.len(), self.before.len())
    }
}
