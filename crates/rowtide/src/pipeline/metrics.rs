//! What a run tells Prometheus.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rowtide_core::Context;
use tiny_http::{Header, Response, Server};
use tracing::info;

use crate::{Counts, ErrorKind, Result};

type Labels = Vec<(&'static str, String)>;
type Seconds = Gauge<f64, AtomicU64>;

#[derive(Default)]
pub(super) struct Metrics {
    commits: Family<Labels, Counter>,
    rows: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    files_set_aside: Family<Labels, Counter>,
    waiting: Family<Labels, Gauge>,
    lag: Family<Labels, Seconds>,
    server: Option<Arc<Server>>,
}

pub(super) struct TargetMetrics {
    commits: Counter,
    /// Inserted, updated and deleted.
    rows: [Counter; 3],
    pub(super) errors: Counter,
    pub(super) files_set_aside: Counter,
    waiting: Gauge,
    lag: Seconds,
}

impl Metrics {
    /// They are served until they are dropped.
    pub(super) fn serve(address: Option<SocketAddr>) -> Result<Self> {
        let mut metrics = Self::default();
        let Some(address) = address else { return Ok(metrics) };
        let mut registry = Registry::with_prefix("rowtide");
        registry.register("commits", "Commits to a target", metrics.commits.clone());
        registry.register("rows", "Rows changed in a target", metrics.rows.clone());
        registry.register("errors", "Failed attempts to feed a target", metrics.errors.clone());
        registry.register(
            "files_set_aside",
            "Files that a target refused",
            metrics.files_set_aside.clone(),
        );
        registry.register(
            "waiting_inputs",
            "Files or commits that a target has yet to take",
            metrics.waiting.clone(),
        );
        registry.register(
            "lag_seconds",
            "How long the first of those has waited",
            metrics.lag.clone(),
        );

        let server = Arc::new(
            Server::http(address)
                .context(ErrorKind::Usage, || format!("cannot serve metrics on {address}"))?,
        );
        info!(address = %server.server_addr(), "serving metrics");
        metrics.server = Some(server.clone());
        std::thread::spawn(move || {
            let format = "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8"
                .parse::<Header>();
            for request in server.incoming_requests() {
                let mut text = String::new();
                if let (Ok(()), Ok(format)) = (encode(&mut text, &registry), &format) {
                    // A scraper that has left is its own problem.
                    let _ =
                        request.respond(Response::from_string(text).with_header(format.clone()));
                }
            }
        });
        Ok(metrics)
    }

    pub(super) fn of(&self, target: &str) -> TargetMetrics {
        let own = vec![("target", target.to_owned())];
        let rows = |change: &str| {
            self.rows.get_or_create_owned(&[own.clone(), vec![("change", change.into())]].concat())
        };
        TargetMetrics {
            commits: self.commits.get_or_create_owned(&own),
            rows: ["inserted", "updated", "deleted"].map(rows),
            errors: self.errors.get_or_create_owned(&own),
            files_set_aside: self.files_set_aside.get_or_create_owned(&own),
            waiting: self.waiting.get_or_create_owned(&own),
            lag: self.lag.get_or_create_owned(&own),
        }
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.server.iter().for_each(|server| server.unblock());
    }
}

impl TargetMetrics {
    pub(super) fn note_commit(&self, counts: &Counts) {
        self.commits.inc();
        for (counter, rows) in
            self.rows.iter().zip([counts.inserted, counts.updated, counts.deleted])
        {
            counter.inc_by(rows);
        }
    }

    pub(super) fn note_lag(&self, waiting: u64, lag: Duration) {
        self.waiting.set(waiting as i64);
        self.lag.set(lag.as_secs_f64());
    }
}
