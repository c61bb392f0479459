//! Answers "why was that not cached?" by taking a request through the steps that a real one takes.

use std::sync::Arc;

use http::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::pipeline::{Dispatch, keyed_body, protocol_wanted};
use super::{Pipeline, Problem};
use crate::cache::{Bypass, EntrySummary, LiveRoute, ReadRequest, RequestSource};
use crate::config::values::Url;
use crate::policy::Reason;
use crate::route::{KeyReport, Request, Role, report, role};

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

#[derive(Default, Serialize)]
pub struct Explanation {
    url: String,
    route: Option<String>,
    upstream: Option<String>,
    /// `cached`, `uncached`, `absent`, `refused` or `composed`.
    state: &'static str,
    /// As `detail` in `Cache-Status`.
    reason: Option<&'static str>,
    summary: String,
    #[serde(rename = "mend")]
    hint: Option<String>,
    key: Option<KeyExplanation>,
    entry: Option<EntrySummary>,
    parts: Vec<(String, String)>,
}

#[derive(Serialize)]
struct KeyExplanation {
    digest: Option<String>,
    host: bool,
    scope: String,
    #[serde(flatten)]
    report: KeyReport,
}

impl Pipeline {
    /// An error is one in the question.
    pub async fn explain(&self, question: ExplainRequest) -> Result<Explanation, String> {
        let url: Url = question.url.parse().map_err(|hint| format!("url: {hint}"))?;
        let mut answer = Explanation { url: question.url.clone(), ..Default::default() };
        let plain = match self.settings.routes.find_url(&url) {
            Some(route) => self.request_for(&url, &self.routes[route]),
            None => Request::own(&url, "localhost").map_err(Problem::from),
        };
        let outcome = match plain {
            Ok(plain) => {
                self.follow(head_for(&question, &url, &plain)?, &plain, question, &mut answer).await
            }
            Err(problem) => Err(problem),
        };
        if let Err(problem) = outcome {
            let hint = match problem.name {
                "no-route" => Some("Add a route for this path, or set `server.default_upstream`."),
                "bad-parameter" => Some("Send a value that fits, or change the route's `params`."),
                "not-in-filter" => Some("If the id exists, add it with `POST /filters/NAME`."),
                _ => None,
            };
            answer.say(
                "refused",
                format!("It gets a {}. {}", problem.status.as_u16(), problem.detail),
                hint,
            );
            answer.reason = Some(problem.name);
        }
        Ok(answer)
    }

    async fn follow(
        &self,
        head: http::request::Parts,
        plain: &Request,
        question: ExplainRequest,
        answer: &mut Explanation,
    ) -> Result<(), Problem> {
        let tunnel = protocol_wanted(&head, question.body.is_empty());
        // Trusted, so that the operator can say what the balancer would.
        let (route, request) = self.route(head, plain.peer, true)?;
        let settings = &route.settings;
        (answer.url, answer.route) = (request.target.shown(), Some(settings.name.clone()));
        answer.upstream = settings.parts.is_empty().then(|| settings.upstream.clone());
        match (self.dispatch(route, &request)?, tunnel) {
            (Dispatch::Compose, _) => {
                if question.fetch {
                    self.page(route, request, RequestSource::Operator).await?.answer?;
                }
                answer.say(
                    "composed",
                    "It is made of parts, each cached by its own route.".into(),
                    None,
                );
                answer.parts = settings
                    .parts
                    .iter()
                    .map(|part| (part.name.clone(), part.path.to_string()))
                    .collect();
            }
            (_, Some(_)) => answer.blame(Reason::Upgrade),
            (dispatch @ (Dispatch::Pass | Dispatch::Write), _) => {
                let effect = match dispatch {
                    Dispatch::Write if settings.invalidate_on_write => {
                        "is a write: it goes to the origin, and purges"
                    }
                    Dispatch::Write => {
                        "is a write: it goes to the origin, and does not purge its path"
                    }
                    _ => "goes to the origin",
                };
                answer.say(
                    "uncached",
                    format!("{} {effect}.", request.method),
                    Some("`cache_methods` can list GET, HEAD, POST and QUERY."),
                );
                answer.reason = Some("method");
            }
            (Dispatch::ReadRequest, _) => match keyed_body(&request.method, question.body.into())
                .await?
            {
                Ok(body) => self.follow_read(route, request, body, question.fetch, answer).await?,
                Err(_) => answer.blame(Reason::RequestBody),
            },
        }
        Ok(())
    }

    async fn follow_read(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Option<bytes::Bytes>,
        fetch: bool,
        answer: &mut Explanation,
    ) -> Result<(), Problem> {
        let (settings, report) =
            (&route.settings, report(&route.settings, &request, body.is_some()));
        let is_unknown = |name: &&String| {
            role(name) == Role::Unknown
                && settings.key.headers.iter().all(|listed| listed.0 != name.as_str())
        };
        let splitter =
            report.headers.iter().find(is_unknown).filter(|name| !name.starts_with("content-"));
        let hint = splitter.map(|name| format!("Each value of `{name}` has an entry of its own; if the reply does not depend on it, add it to `key.ignore_headers`."));
        let scope = format!("{:?}", settings.scope).to_lowercase();
        let key = answer.key.insert(KeyExplanation {
            digest: None,
            host: settings.preserve_host,
            scope,
            report,
        });

        let read = match ReadRequest::new(route, request, body, RequestSource::Operator) {
            Ok(read) => read,
            Err(Bypass(reason, _)) => {
                answer.blame(reason);
                return Ok(());
            }
        };
        if fetch {
            let served = self.cache.read(read.clone()).await;
            if settings.fallback.is_some() && served.is_origin_failure() {
                answer.say(
                    "uncached",
                    "The origin failed, so it gets the route's `fallback`.".into(),
                    None,
                );
                answer.reason = Some("fallback");
                return Ok(());
            }
            served.answer.as_ref().map_err(|error| *error)?;
            served.until_stored().await;
        }
        let inspection = self.cache.inspect(read).await;
        key.digest = Some(inspection.key.to_string());
        match (&inspection.entry, inspection.refusal) {
            _ if inspection.bypasses => answer.blame(Reason::NoReadLease),
            (Some(EntrySummary { state: "fresh", tier, ttl, .. }), _) => answer.say(
                "cached",
                format!("It is in {}, and fresh for another {ttl} s.", tier.to_uppercase()),
                hint.as_deref(),
            ),
            (Some(EntrySummary { state: "due", tier, .. }), _) => answer.say(
                "cached",
                format!("It is in {}, and the next hit starts a refresh.", tier.to_uppercase()),
                hint.as_deref(),
            ),
            (_, Some((reason, seconds))) => {
                answer.blame(reason);
                answer.summary =
                    format!("{} (seen {seconds} s ago).", answer.summary.trim_end_matches('.'));
            }
            (Some(EntrySummary { state, .. }), _) => answer.say(
                "absent",
                format!("Its entry is {state}, so the next request goes to the origin."),
                hint.as_deref(),
            ),
            (None, _) if inspection.credentials => answer.blame(Reason::Credentials),
            (None, _) if !inspection.vary.is_empty() => answer.say(
                "absent",
                format!(
                    "It is stored only for other values of `{}`, which the origin's `Vary` names.",
                    inspection.vary.join("`, `")
                ),
                Some("Give the values that the client sends, with `-H`."),
            ),
            (None, _) => {
                let hint = hint.as_deref().unwrap_or(if settings.preserve_host {
                    "Add `--fetch` to ask the origin now. Each host and port has its own entries, so give the URL as clients spell it."
                } else {
                    "Add `--fetch` to ask the origin now."
                });
                answer.say(
                    "absent",
                    "Nothing is stored, and this instance knows of no refusal.".into(),
                    Some(hint),
                );
            }
        }
        answer.entry = inspection.entry;
        Ok(())
    }
}

impl Explanation {
    fn say(&mut self, state: &'static str, summary: String, hint: Option<&str>) {
        (self.state, self.summary, self.hint) = (state, summary, hint.map(Into::into));
    }

    fn blame(&mut self, reason: Reason) {
        let (meaning, hint) = reason.meaning_and_hint();
        self.say("uncached", meaning.into(), Some(hint));
        self.reason = Some(reason.name());
    }
}

/// The question's headers take the place of those that a plain client would send.
fn head_for(
    question: &ExplainRequest,
    url: &Url,
    plain: &Request,
) -> Result<http::request::Parts, String> {
    let (mut head, ()) = http::Request::new(()).into_parts();
    if let Some(method) = &question.method {
        head.method =
            method.trim().to_uppercase().parse().map_err(|_| "method: expected one like GET")?;
    }
    if question.headers.len() > MAX_HEADERS {
        return Err(format!("headers: a request has at most {MAX_HEADERS}"));
    }
    for (index, line) in
        question.headers.iter().enumerate().filter(|(_, line)| !line.trim().is_empty())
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
