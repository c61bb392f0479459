//! Takes the credentials out of a URL.

use percent_encoding::percent_decode_str;

use super::{Target, credentials};
use crate::config::Globals;

/// A purge reads it as any value, so a URL that is shown can still be purged.
pub const HIDDEN: &str = "{hidden}";

/// What is secret in a URL, beyond any JWT, and what to put in its place. Both tests get decoded text.
pub struct Redaction<'a> {
    pub is_secret_name: &'a dyn Fn(&str) -> bool,
    pub is_secret_value: &'a dyn Fn(&str) -> bool,
    pub stand_in: &'a dyn Fn(&str) -> String,
}

/// Host, path and query, for the operator.
pub fn shown(target: &Target, globals: &Globals) -> String {
    let host = target.host().to_str().unwrap_or_default();
    url(&[host, target.resource().as_str()].concat(), globals)
}

pub fn url(url: &str, globals: &Globals) -> String {
    let redaction = Redaction {
        is_secret_name: &|name| credentials::is_in_query(name, &globals.identities.parameters),
        is_secret_value: &|_| false,
        stand_in: &|_| HIDDEN.into(),
    };
    redaction.apply(url)
}

impl Redaction<'_> {
    pub fn apply(&self, url: &str) -> String {
        let (path, query) = match url.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (url, None),
        };
        let mut text = String::with_capacity(url.len());
        for (index, segment) in path.split('/').enumerate() {
            if index > 0 {
                text.push('/');
            }
            self.add(segment, false, &mut text);
        }

        let Some(query) = query else { return text };
        for (index, pair) in query.split('&').enumerate() {
            text.push(if index == 0 { '?' } else { '&' });
            match pair.split_once('=') {
                Some((name, value)) => {
                    text.extend([name, "="]);
                    let name = percent_decode_str(name).decode_utf8_lossy();
                    self.add(value, (self.is_secret_name)(&name), &mut text);
                }
                None => self.add(pair, false, &mut text),
            }
        }
        text
    }

    fn add(&self, piece: &str, has_secret_name: bool, text: &mut String) {
        if has_secret_name || self.holds_secret(&percent_decode_str(piece).decode_utf8_lossy()) {
            text.push_str(&(self.stand_in)(piece));
        } else {
            text.push_str(piece);
        }
    }

    fn holds_secret(&self, piece: &str) -> bool {
        let is_jwt = piece.contains("eyJ") && piece.matches('.').count() >= 2;
        // As in `;jsessionid=…`, or in a URL within the URL.
        let inner_pairs = piece.split([';', '?', '&', '#']).skip(1);
        let mut inner_names =
            inner_pairs.filter_map(|pair| pair.split_once('=')).map(|(name, _)| name);
        is_jwt || (self.is_secret_value)(piece) || inner_names.any(self.is_secret_name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_token_in_a_fragment_is_hidden() {
        assert_eq!(url("/a/cb#access_token=SECRET", &Globals::default()), "/a/{hidden}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_secret_goes(
            before in "(/[a-c%]{0,3}){1,3}\\?([a-c]{1,2}(=[a-c=]{0,2})?&){0,2}",
            name in "(access_token|API%5FKEY|key)",
            after in "(&[a-c]{0,2}){0,2}",
        ) {
            let shown = url(&format!("{before}{name}=SECRET{after}"), &Globals::default());
            prop_assert_eq!(shown, format!("{before}{name}={HIDDEN}{after}"));
        }
    }
}
