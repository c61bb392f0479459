//! Answers "why was that not cached?" by taking a request through the steps that a real one takes.

use std::sync::Arc;

use http::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::explanation::{Explanation, KeyExplanation, PurgeExplanation};
use super::handle::{Dispatch, protocol_wanted};
use super::page::for_parts;
use super::request_body::{ReadBody, read_body};
use super::{Pipeline, Problem};
use crate::cache::{Bypass, EntryState, EntrySummary, LiveRoute, ReadRequest, RequestSource};
use crate::config::file::Scope;
use crate::config::values::Url;
use crate::policy::ProblemCode;
use crate::policy::Reason;
use crate::purge::{Effect, WritePurge};
use crate::route::{Request, Role, params, redact, report, role, role_on};

const MAX_HEADERS: usize = 100;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExplainRequest {
    pub url: String,
    pub method: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub body: String,
    /// Make the read first, so that the origin's reply is known.
    pub fetch: bool,
}

impl Pipeline {
    /// An error is one in the question.
    pub async fn explain(&self, asked: ExplainRequest) -> Result<Explanation, String> {
        if asked.fetch && self.is_in_application {
            return Err("fetch: a layer can only call the handler of a client's request".into());
        }
        let url: Url = asked.url.parse().map_err(|hint| format!("url: {hint}"))?;
        let mut explanation = Explanation {
            url: redact::url(&asked.url, &self.settings.routes.globals),
            ..Default::default()
        };
        let plain = match self.settings.routes.find_url(&url) {
            Some(route) => self.request_for(&url, &self.routes[route]),
            None => Request::own(&url, "localhost").map_err(Problem::from),
        };
        let outcome = match plain {
            Ok(plain) => {
                self.trace(head_for(&asked, &url, &plain)?, &plain, asked, &mut explanation).await
            }
            Err(problem) => Err(problem),
        };
        if let Err(problem) = outcome {
            let hint = match problem.code {
                ProblemCode::NoRoute => {
                    Some("Add a route for this path, or set `server.default_upstream`.")
                }
                ProblemCode::BadParameter => {
                    Some("Send a value that fits, or change the route's `params`.")
                }
                ProblemCode::NotInFilter => {
                    Some("If the id exists, add it with `POST /filters/NAME`.")
                }
                _ => None,
            };
            explanation.say(
                "refused",
                format!("It gets a {}. {}", problem.status.as_u16(), problem.detail),
                hint,
            );
            explanation.reason = Some(problem.code.into());
        }
        Ok(explanation)
    }

    async fn trace(
        &self,
        head: http::request::Parts,
        plain: &Request,
        asked: ExplainRequest,
        explanation: &mut Explanation,
    ) -> Result<(), Problem> {
        if self.takes_as_purge(&head.method) {
            let summary = "herdgate answers PURGE itself, for clients in `server.purge_from`. It purges \
                           the tags that its headers name, or else its URL.";
            explanation.say("uncached", summary.into(), None);
            explanation.reason = Some("method");
            return Ok(());
        }
        let tunnel = protocol_wanted(&head, asked.body.is_empty());
        // Trusted, so that the operator can say what the balancer would.
        let (route, request) = self.route(head, plain.peer, true)?;
        let settings = &route.settings;
        (explanation.url, explanation.route) =
            (redact::shown(&request.target, &settings.globals), Some(settings.name.clone()));
        explanation.upstream = settings.parts.is_empty().then(|| settings.upstream.clone());
        match (self.dispatch(route, &request)?, tunnel) {
            (Dispatch::Compose, _) => {
                if asked.fetch {
                    self.page(route, request.clone(), RequestSource::Operator).await?.result?;
                }
                self.trace_page(route, request, explanation).await;
            }
            (_, Some(_)) => explanation.say_uncached(Reason::Upgrade),
            (Dispatch::PassThrough, _) => explanation.say_method(&request, "goes to the origin"),
            (Dispatch::Write, _) => self.trace_write(route, &request, explanation).await,
            (Dispatch::Read, _) => {
                match read_body(&request, asked.body.into(), &self.cache.memory).await? {
                    ReadBody::Keyed(body) => {
                        self.trace_read(route, request, body, asked.fetch, explanation).await?;
                        if self
                            .settings
                            .routes
                            .unmatched
                            .is_some_and(|it| Arc::ptr_eq(&self.routes[it], route))
                        {
                            explanation.note_no_route();
                        }
                    }
                    ReadBody::Uncached(_, reason) => explanation.say_uncached(reason),
                    ReadBody::Write(_, doubt) => {
                        self.trace_write(route, &request, explanation).await;
                        explanation.hint = None;
                        doubt.into_iter().for_each(|reason| explanation.say_uncached(reason));
                    }
                }
            }
        }
        Ok(())
    }

    async fn trace_page(
        &self,
        route: &Arc<LiveRoute>,
        page: Request,
        explanation: &mut Explanation,
    ) {
        let (settings, page) = (&route.settings, for_parts(&route.settings, page));
        let mut uncached = Vec::new();
        for part in &settings.parts {
            explanation.parts.push((part.name.clone(), part.path.to_string()));
            // A field of another part is not known here, and rarely decides the route.
            let value =
                |name: &str| params::value(settings, &page.target, name).or(Some("1".into()));
            let target = part.path.fill(value).and_then(|path| path.parse().ok());
            let target = target.map(|path| page.target.with_resource(path));
            let Some((route, target)) = target.and_then(|it| Some((self.route_of(&it)?, it)))
            else {
                continue;
            };
            let (mut request, mut own) =
                (Request { target, ..page.clone() }, Explanation::default());
            route.settings.request_headers.remove_from(&mut request.headers);
            if self.trace_read(route, request, None, false, &mut own).await.is_ok()
                && own.state == "uncached"
            {
                uncached.push((part.name.as_str(), own));
            }
        }
        let Some((_, first)) = uncached.first() else {
            return explanation.say(
                "composed",
                "It is made of parts, each cached by its own route.".into(),
                None,
            );
        };
        let names = Vec::from_iter(uncached.iter().map(|(name, _)| *name)).join("`, `");
        let summary =
            format!("It is made of parts, and these are not cached: `{names}`. {}", first.summary);
        explanation.say("composed", summary, first.hint.as_deref());
        explanation.reason = first.reason;
    }

    async fn trace_write(
        &self,
        route: &Arc<LiveRoute>,
        request: &Request,
        explanation: &mut Explanation,
    ) {
        let settings = &route.settings;
        let effect = match settings.invalidate_on_write {
            true => "is a write: it goes to the origin, and purges",
            false => "is a write: it goes to the origin, and does not purge its path",
        };
        explanation.say_method(request, effect);
        let claims = self.cache.claims_for_purge(route, request).await;
        let WritePurge { paths, tags, is_wide, .. } =
            WritePurge::of(settings, request, claims.as_deref(), Effect::Done);
        let tags =
            tags.tags.into_iter().chain(tags.unfilled.iter().map(ToString::to_string)).collect();
        explanation.purges =
            Some(PurgeExplanation { paths, tags, wide: is_wide, credential: settings.logout });
    }

    async fn trace_read(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Option<bytes::Bytes>,
        fetch: bool,
        explanation: &mut Explanation,
    ) -> Result<(), Problem> {
        let (settings, report) =
            (&route.settings, report(&route.settings, &request, body.is_some()));
        let is_unknown = |name: &&String| {
            matches!(role(name), Role::Unknown | Role::Negotiation)
                && settings.key.headers.iter().all(|listed| listed.0 != name.as_str())
        };
        let splitter =
            report.headers.iter().find(is_unknown).filter(|name| !name.starts_with("content-"));
        let hint = splitter.map(|name| format!("Each value of `{name}` has an entry of its own; if the reply does not depend on it, add it to `key.ignore_headers`."));
        // Beside the credential that `auth` reads, any other keeps callers apart.
        let other = report.credentials.first().filter(|_| settings.shared_credential().is_some());
        let hint = hint.or(other.map(|name| format!("Callers share only if their `{name}` is the same too; if the reply does not depend on it, add it to `key.ignore_headers`.")));
        let is_credential = |name: &&String| {
            name.parse().is_ok_and(|name| role_on(settings, &name) == Role::Credential)
        };
        let dropped = match settings.scope {
            Scope::Public => report.credentials.first(),
            _ => report.dropped_headers.iter().find(is_credential).filter(|name| *name != "cookie"),
        };
        let dropped = dropped.cloned();
        let scope = format!("{:?}", settings.scope).to_lowercase();
        let key = explanation.key.insert(KeyExplanation {
            digest: None,
            host: settings.preserve_host,
            scope,
            auth: settings.auth.as_ref().map(Into::into),
            report,
        });

        let caller = self.cache.identify(route, &request, &RequestSource::Operator).await;
        let read = match ReadRequest::new(route, request, caller, body, RequestSource::Operator) {
            Ok(read) => read,
            Err(Bypass(reason, _)) => {
                explanation.say_uncached(reason);
                return Ok(());
            }
        };
        if read.has_expired_token() {
            explanation.say_uncached(Reason::TokenExpired);
            return Ok(());
        }
        if fetch {
            let served = self.cache.read(read.clone()).await;
            if settings.fallback.is_some() && served.is_origin_failure() {
                explanation.say(
                    "uncached",
                    "The origin failed, so it gets the route's `fallback`.".into(),
                    None,
                );
                explanation.reason = Some("fallback");
                return Ok(());
            }
            served.result.as_ref().map_err(|error| *error)?;
            served.until_stored().await;
        }
        let inspection = self.cache.inspect(read).await;
        key.digest = Some(inspection.key.to_string());
        match (&inspection.entry, inspection.refusal) {
            _ if inspection.bypasses => explanation.say_uncached(Reason::NoReadLease),
            (Some(EntrySummary { state: EntryState::Fresh, tier, ttl, .. }), _) => explanation.say(
                "cached",
                format!("It is in {}, and fresh for another {ttl} s.", tier.to_uppercase()),
                hint.as_deref(),
            ),
            (Some(EntrySummary { state: EntryState::NeedsRefresh, tier, .. }), _) => explanation
                .say(
                    "cached",
                    format!("It is in {}, and the next hit starts a refresh.", tier.to_uppercase()),
                    hint.as_deref(),
                ),
            _ if let Some(route) = inspection.purged_by => explanation.say_purged_widely(route),
            (_, Some((reason @ Reason::Status, seconds))) if dropped.is_some() => {
                let name = dropped.unwrap_or_default();
                let summary = format!(
                    "This route drops `{name}`, so the origin was asked without it, and its reply could not be stored (seen {seconds} s ago)."
                );
                let hint = "If the origin needs it, set `scope = \"user\"` or `auth`, and keep it out of `key.ignore_headers`.";
                explanation.say("uncached", summary, Some(hint));
                explanation.reason = Some(reason.name());
            }
            (_, Some((reason, seconds))) => {
                explanation.say_uncached(reason);
                explanation.summary = format!(
                    "{} (seen {seconds} s ago).",
                    explanation.summary.trim_end_matches('.')
                );
            }
            (Some(EntrySummary { state, .. }), _) => explanation.say(
                "absent",
                format!("Its entry is {state}, so the next request goes to the origin."),
                hint.as_deref(),
            ),
            (None, _) if inspection.credentials => explanation.say_uncached(Reason::Credentials),
            (None, _) if !inspection.vary.is_empty() => explanation.say(
                "absent",
                format!(
                    "It is stored only for other values of `{}`, which the origin's `Vary` names.",
                    inspection.vary.join("`, `")
                ),
                Some("Give the request headers that the client sends."),
            ),
            (None, _) => {
                let hint = hint.as_deref().unwrap_or(if settings.preserve_host {
                    "Add `--fetch` to ask the origin now. Each host and port has its own entries, so give the URL as clients spell it."
                } else {
                    "Add `--fetch` to ask the origin now."
                });
                explanation.say(
                    "absent",
                    "Nothing is stored for a request with these headers, and this instance knows of no refusal.".into(),
                    Some(hint),
                );
            }
        }
        explanation.entry = inspection.entry;
        Ok(())
    }
}

/// The question's headers take the place of those that a plain client would send.
pub(super) fn head_for(
    asked: &ExplainRequest,
    url: &Url,
    plain: &Request,
) -> Result<http::request::Parts, String> {
    let (mut head, ()) = http::Request::new(()).into_parts();
    if let Some(method) = &asked.method {
        head.method =
            method.trim().to_uppercase().parse().map_err(|_| "method: expected one like GET")?;
    }
    if asked.headers.len() > MAX_HEADERS {
        return Err(format!("headers: a request has at most {MAX_HEADERS}"));
    }
    for (index, line) in
        asked.headers.iter().enumerate().filter(|(_, line)| !line.trim().is_empty())
    {
        let parse = |(name, value): (&str, &str)| {
            Some((
                name.trim().parse::<HeaderName>().ok()?,
                value.trim().parse::<HeaderValue>().ok()?,
            ))
        };
        let (name, value) = line
            .split_once(':')
            .and_then(parse)
            .ok_or(format!("headers[{index}]: write it as `Name: value`"))?;
        head.headers.append(name, value);
    }
    for (name, value) in plain.headers.iter().chain([(&http::header::HOST, plain.target.host())]) {
        head.headers.entry(name).or_insert(value.clone());
    }
    head.uri = url.0.path_and_query().cloned().map(Into::into).unwrap_or_default();
    Ok(head)
}
