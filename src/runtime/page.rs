//! A request to a composed route: each part goes the way of a client's own GET.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use http::header::{ACCEPT, ACCEPT_ENCODING, HeaderValue};
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::{Problem, Runtime};
use crate::cache::{Asker, LiveRoute, Served, Trouble};
use crate::compose::{self, Lack, Piece};
use crate::policy::{Forward, Forwarded, fields};
use crate::route::{Request, Role, Target, params, role};

impl Runtime {
    pub(super) async fn page(
        &self,
        route: &Arc<LiveRoute>,
        mut request: Request,
        asker: Asker,
    ) -> Result<Served, Problem> {
        let settings = &route.settings;
        request.method = Method::GET;
        fields::remove_where(&mut request.headers, |name| {
            name == ACCEPT_ENCODING
                || matches!(role(name.as_str()), Role::Personal | Role::Precondition)
        });
        request.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        settings.request_headers.apply(&mut request.headers);

        let asker = if let Asker::Client = asker { Asker::Page(route.clone()) } else { asker };
        let parameter = |name: &str| params::value(settings, &request.target, name);
        // A part counts even if it adds nothing to the page: an old 404 is old data too.
        let degraded = AtomicBool::new(false);
        let fetch = |path| self.part(&request, path, asker.clone(), &degraded);
        let failed = |trouble| Served::new(Err(trouble), Forwarded::because(Forward::UriMiss));
        let mut page = match compose::gather(&settings.parts, parameter, fetch).await {
            Ok(pieces) => Ok(compose::respond(&settings.parts, &pieces)),
            Err((part, Lack::Absent)) => Err(Problem::new(
                StatusCode::NOT_FOUND,
                "part-not-found",
                format!("The part `{}` does not exist.", part.name),
            )),
            Err((_, Lack::RateLimited(trouble))) => Ok(failed(trouble)),
            Err(_) if settings.fallback.is_some() => {
                Ok(failed(Trouble::Status(StatusCode::BAD_GATEWAY))
                    .or_fallback(settings.fallback.as_ref()))
            }
            Err((part, Lack::Failed(cause))) => {
                let detail =
                    format!("The part `{}` failed: {}.", part.name, cause.trim_end_matches('.'));
                Err(Problem::new(StatusCode::BAD_GATEWAY, "part-failed", detail))
            }
        };
        match &mut page {
            Ok(served) => served.degraded = degraded.into_inner(),
            Err(problem) => problem.degraded = degraded.into_inner(),
        }
        page
    }

    async fn part(
        &self,
        page: &Request,
        path: String,
        asker: Asker,
        degraded: &AtomicBool,
    ) -> Result<Piece, Lack> {
        let target = path.parse().ok().and_then(|crate::config::values::Url(uri)| {
            Target::new(page.target.host().clone(), uri).ok()
        });
        let target = target.ok_or_else(|| Lack::Failed("its path is too long".into()))?;
        let route = self.route_of(&target).filter(|route| route.settings.parts.is_empty());
        let route = route.ok_or_else(|| Lack::Failed("no plain route serves its path".into()))?;
        let mut request = Request { target, ..page.clone() };
        route.settings.request_headers.remove_from(&mut request.headers);
        self.screen(route, &request).map_err(|problem| match problem.status {
            StatusCode::NOT_FOUND => Lack::Absent,
            _ => Lack::Failed(problem.detail.into()),
        })?;
        let served = if route.settings.cache_methods.contains(&Method::GET) {
            self.read(route, request, Ok(None), asker)
                .await
                .map_err(|problem| Lack::Failed(problem.detail.into()))?
        } else {
            asker.charge_miss(route, &request).map_err(Lack::RateLimited)?;
            route.forward(request, Body::empty(), Forwarded::because(Forward::Method)).await
        };
        route.meter.count(&served.status, served.degraded);
        degraded.fetch_or(served.degraded, Ordering::Relaxed);
        // A body may trickle for ever, and a page cannot pass it on as it comes.
        let piece = timeout(route.upstream.timeout, Piece::of(served, &route.settings)).await;
        piece
            .map_err(|_| Lack::Failed("its body took longer than the upstream's timeout".into()))?
    }
}
