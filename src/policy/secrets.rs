//! Recognises credentials by name: in request headers, queries, cookies and reply headers.
//! `docs/configuration.md` lists the same names.

/// A name is a credential's if one of its words ends in one of these.
const ENDINGS: &[&str] = &[
    "auth",
    "authorization",
    "authentication",
    "token",
    "secret",
    "session",
    "sessionid",
    "password",
    "credential",
    "credentials",
    "signature",
    "jwt",
    "apikey",
    "oidc",
];

/// A name is also a credential's if it has one of these before `key`.
const KEY_KINDS: &[&str] = &[
    "api",
    "access",
    "app",
    "auth",
    "client",
    "consumer",
    "functions",
    "license",
    "private",
    "secret",
    "session",
    "subscription",
    "user",
];

/// Whole names that are credentials in a query.
const PARAMETERS: &[&str] =
    &["key", "appid", "hmac", "otp", "pass", "passwd", "phpsessid", "pwd", "sid", "sig", "ticket"];

/// A `token` that follows one of these is a pagination cursor, not a credential.
const CURSORS: &[&str] =
    &["continuation", "cursor", "delta", "next", "page", "pagination", "paging", "skip", "sync"];

/// A reply's header that ends in one of these describes a credential, or signs the reply.
const DESCRIPTIONS: &[&str] =
    &["expires", "expiry", "expiration", "limit", "remaining", "scope", "scopes", "signature"];

/// Parts of the names of cookies that hold a session.
const SESSION_COOKIES: &[&str] = &["sess", "auth", "token", "jwt", "logged_in", "remember"];

/// Words in the names of cookies that say who is asking.
const USER_COOKIES: &[&str] =
    &["uid", "user", "userid", "username", "member", "account", "customer"];

/// Whole names of such cookies. As words, these are in many other names.
const USER_COOKIE_NAMES: &[&str] = &["id", "login", "login_id", "login_name"];

/// A cookie of another name tells visitors apart only if its value is this long.
const SHORTEST_UNIQUE_VALUE: usize = 16;

/// What clients send in place of a credential that they do not have, and flags.
const PLACEHOLDERS: &[&str] =
    &["", "null", "undefined", "none", "deleted", "true", "false", "yes", "no", "0", "\"\""];

/// Words that come before a credential in `Authorization`.
const SCHEMES: &[&str] = &["basic", "bearer", "jwt", "token"];

/// Parts of the names of cookies that many visitors have alike.
const PREFERENCE_COOKIES: &[&str] = &[
    "consent",
    "cookie_policy",
    "cookies_policy",
    "cookielaw",
    "cookieyes",
    "currency",
    "lang",
    "locale",
    "optanon",
    "theme",
    "timezone",
];

/// `name` is in lower case.
pub fn in_request_header(name: &str) -> bool {
    let mut previous = "";
    for word in words(name) {
        let kind = if word == "key" { Some(previous) } else { word.strip_suffix("key") };
        if ENDINGS.iter().any(|ending| word.ends_with(ending))
            || kind.is_some_and(|kind| KEY_KINDS.contains(&kind))
        {
            return true;
        }
        previous = word;
    }
    false
}

/// `name` is decoded, and in any case.
pub fn in_query(name: &str) -> bool {
    let name = lower_case(name);
    PARAMETERS.contains(&&*name) || (in_request_header(&name) && !is_cursor(&name))
}

/// `name` is in lower case.
pub fn in_reply_header(name: &str) -> bool {
    let last_word = words(name).next_back().unwrap_or_default();
    if matches!(name, "set-cookie" | "authentication-info") || last_word == "nonce" {
        return true;
    }
    in_request_header(name)
        && !is_cursor(name)
        && !DESCRIPTIONS.contains(&last_word)
        && !matches!(name, "access-control-allow-credentials" | "signature-input")
}

pub fn holds_session(name: &str, value: &[u8]) -> bool {
    is_session_cookie(name) && !is_placeholder(value)
}

pub fn is_session_cookie(name: &str) -> bool {
    let name = lower_case(name);
    // A token against request forgery says nothing about who is asking.
    if name.contains("srf") {
        return false;
    }
    SESSION_COOKIES.iter().any(|part| name.contains(part))
        || words(&name).any(|word| word.ends_with("sid"))
}

/// Whether a cookie may tell one visitor from the next, as `lang=de` does not.
pub fn cookie_names_caller(name: &str, value: &[u8]) -> bool {
    let name = lower_case(name);
    if holds_session(&name, value) {
        return true;
    }
    let is_preference = PREFERENCE_COOKIES.iter().any(|part| name.contains(part))
        || words(&name).any(|word| word == "tz");
    if is_preference {
        return false;
    }
    let has_user_name = USER_COOKIE_NAMES.contains(&&*name)
        || words(&name).any(|word| USER_COOKIES.contains(&word));
    value.len() >= SHORTEST_UNIQUE_VALUE || (has_user_name && !is_placeholder(value))
}

/// True for a credential that names nobody, such as `Bearer null`.
pub fn is_placeholder(credential: &[u8]) -> bool {
    let says_nothing = |word: &[u8]| {
        let mut known = SCHEMES.iter().chain(PLACEHOLDERS);
        known.any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
    };
    credential.split(u8::is_ascii_whitespace).all(says_nothing)
}

/// Matches more names than `in_query`. It is for the journal, where hiding too much costs nothing.
#[cfg(feature = "cli")]
pub fn may_be_in_query(name: &str) -> bool {
    const PARTS: &[&str] = &["pass", "sess", "hmac", "verifier", "code"];
    let name = lower_case(name);
    in_request_header(&name)
        || words(&name).any(|word| PARAMETERS.contains(&word) || matches!(word, "pin" | "sas"))
        || PARTS.iter().any(|part| name.contains(part))
        || name.ends_with("key")
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|sign: char| !sign.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_cursor(name: &str) -> bool {
    let before = name.strip_suffix("token").unwrap_or_default().trim_end_matches(['-', '_']);
    CURSORS.iter().any(|cursor| before.ends_with(cursor))
}

fn lower_case(name: &str) -> std::borrow::Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_names_credentials_in_any_spelling() {
        for name in ["access_token", "accessToken", "key", "API-KEY", "user[password]", "sig"] {
            assert!(in_query(name), "{name}");
        }
        for name in ["page", "author", "sort_key", "keyword", "pageToken", "next_token", "code"] {
            assert!(!in_query(name), "{name}");
        }
        assert!(in_query("page_access_token"));
    }

    #[test]
    fn a_cookie_names_its_caller_by_its_name_or_its_length() {
        for (cookie, expected) in [
            ("sessionid=a", true),
            ("connect.sid=a", true),
            ("user_id=7", true),
            ("i_like_gitea=0123456789abcdef", true),
            ("sessionid=", false),
            ("is_logged_in=true", false),
            ("sidebar_state=open", false),
            ("login_id=42", true),
            ("cookie_user_id=42", true),
            ("login_method=google", false),
            (".AspNetCore.Cookies=0123456789abcdef", true),
            ("cookies_policy=essential:true,usage:false", false),
            ("tz=UTC", false),
            ("cookie_consent=necessary:yes,statistics:no", false),
        ] {
            let (name, value) = cookie.split_once('=').unwrap();
            assert_eq!(cookie_names_caller(name, value.as_bytes()), expected, "{cookie}");
        }
    }

    #[test]
    fn a_reply_may_speak_of_credentials_without_holding_one() {
        for name in ["basket-token", "x-session-id", "authorization", "x-csrf-token", "x-wp-nonce"]
        {
            assert!(in_reply_header(name), "{name}");
        }
        for name in [
            "access-control-allow-credentials",
            "www-authenticate",
            "x-oauth-scopes",
            "x-next-page-token",
            "x-token-expires",
            "surrogate-key",
        ] {
            assert!(!in_reply_header(name), "{name}");
        }
    }
}
