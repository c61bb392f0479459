//! Listeners and connections.

mod body_files;
mod body_framing;
mod connection;
mod head;
mod inbound;
mod listener;
mod outbound;
mod short_way;
mod socket;
mod streams;

use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;

pub use listener::{Listener, Shutdown};

use crate::config::file::Server;
use crate::descriptors::Use;
use crate::front::Front;
use crate::service::{ClientLink, Instance, Problem};
use body_files::BodyFiles;
use connection::ConnectionSettings;
use short_way::ShortWay;

/// Serves the proxy: plain hits on the short way, and all else through the `Front`'s router.
pub async fn serve(listener: Listener, instance: Arc<Instance>, shutdown: Shutdown) {
    let settings_now = || {
        let settings = &instance.pipeline.load().settings;
        ConnectionSettings {
            client_timeout: settings.server.client_timeout.0,
            tls: settings.tls.clone(),
            usage: Use::Client(
                settings.upstreams.values().map(|it| u64::from(it.max_concurrent)).sum(),
            ),
        }
    };
    // For the test that holds the short way against hyper.
    let is_short_way_on = std::env::var_os("HERDGATE_SHORT_WAY").is_none_or(|value| value != "off");
    let files = BodyFiles::start(instance.pipeline.load().cache.memory.clone());
    let front = Front::new(instance.clone());
    let service_for = |client: Arc<ClientLink>| {
        let peer = client.peer;
        let front = front.clone();
        let service = service_fn(move |request| front.call(request, &client));
        let short_way =
            is_short_way_on.then(|| ShortWay::new(instance.clone(), peer, files.clone()));
        (service, short_way)
    };
    let counted = instance.clone();
    let refuse = Arc::new(move |problem| counted.pipeline.load().refuse(&problem));
    listener.serve(settings_now, service_for, refuse, shutdown).await;
}

/// For the admin API, and the demo's backend.
pub async fn serve_router(listener: Listener, router: axum::Router, shutdown: Shutdown) {
    let client_timeout = Server::default().client_timeout.0;
    let settings_now = || ConnectionSettings { client_timeout, tls: None, usage: Use::Admin };
    let service_for = |_| (TowerToHyperService::new(router.clone()), None);
    let refuse = Arc::new(|problem: Problem| problem.response());
    listener.serve(settings_now, service_for, refuse, shutdown).await;
}
