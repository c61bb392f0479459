//! One entry of a route's `params`.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::{Expression, Word};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table, like { type = \"int\", min = 1 }")]
pub struct Param {
    #[serde(rename = "type")]
    pub kind: ParamType,
    /// For an int.
    pub min: Option<i64>,
    /// For an int.
    pub max: Option<i64>,
    /// In characters.
    pub max_length: Option<u32>,
    /// A regular expression for the whole value.
    pub pattern: Option<Expression>,
    /// The only values allowed.
    pub one_of: Vec<Word>,
    /// For a query parameter.
    pub required: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ParamType {
    #[default]
    String,
    #[serde(alias = "integer")]
    Int,
    Uuid,
}

impl ParamType {
    /// The canonical spelling, such as `7` for `007`. `None` if the text is not of this type.
    pub fn canonical(self, text: &str) -> Option<Cow<'_, str>> {
        let respelled =
            |usual: &str| if usual == text { text.into() } else { usual.to_owned().into() };
        Some(match self {
            Self::String => text.into(),
            Self::Int => respelled(itoa::Buffer::new().format(text.parse::<i128>().ok()?)),
            Self::Uuid => {
                let uuid = uuid::Uuid::try_parse(text).ok()?;
                respelled(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
            }
        })
    }

    pub fn described(self) -> &'static str {
        match self {
            Self::String => "text",
            Self::Int => "an integer",
            Self::Uuid => "a UUID",
        }
    }
}

impl Param {
    /// An error names the rule that the value breaks, and never repeats the value.
    pub fn admit(&self, text: &str) -> Result<(), String> {
        if let Some(most) = self.max_length
            && text.chars().count() > most as usize
        {
            return Err(format!("must have at most {most} characters"));
        }
        let value = self
            .kind
            .canonical(text)
            .ok_or_else(|| format!("must be {}", self.kind.described()))?;
        let number = || value.parse::<i128>().unwrap_or_default();
        if let Some(least) = self.min
            && number() < i128::from(least)
        {
            return Err(format!("must be at least {least}"));
        }
        if let Some(most) = self.max
            && number() > i128::from(most)
        {
            return Err(format!("must be at most {most}"));
        }
        if let Some(pattern) = &self.pattern
            && !pattern.whole.is_match(text)
        {
            return Err(format!("must match the pattern {}", pattern.text));
        }
        let is_value = |choice: &Word| self.kind.canonical(&choice.0).as_ref() == Some(&value);
        if !self.one_of.is_empty() && !self.one_of.iter().any(is_value) {
            let choices: Vec<_> = self.one_of.iter().map(|choice| choice.0.as_str()).collect();
            return Err(format!("must be one of {}", choices.join(", ")));
        }
        Ok(())
    }

    pub(in crate::config) fn check(&self) -> Result<(), String> {
        if self.kind != ParamType::Int && (self.min.is_some() || self.max.is_some()) {
            return Err(
                "`min` and `max` are for numbers; add type = \"int\", or use `max_length`".into()
            );
        }
        if self.min.zip(self.max).is_some_and(|(min, max)| min > max) {
            return Err("`min` is above `max`, so nothing would pass; swap them".into());
        }
        match self.one_of.iter().find(|choice| self.kind.canonical(&choice.0).is_none()) {
            Some(choice) => {
                Err(format!("`{}` in `one_of` is not {}", choice.0, self.kind.described()))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn padding_does_not_change_an_integer(number: u64, width in 0usize..60) {
            let padded = format!("{number:0width$}");
            prop_assert_eq!(ParamType::Int.canonical(&padded), Some(number.to_string().into()));
        }

        #[test]
        fn case_and_hyphens_do_not_change_a_uuid(bits: u128) {
            let usual = uuid::Uuid::from_u128(bits).to_string();
            let plain = format!("{bits:032X}");
            prop_assert_eq!(ParamType::Uuid.canonical(&plain), Some(usual.into()));
        }
    }
}
