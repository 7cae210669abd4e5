//! What a worker tells Prometheus and its readiness probe. Every label comes from the configuration, never from data.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::health::Health;
use crate::config::Config;
use crate::event::DeadLetterReason;
use crate::format::{Finding, Ledger, Problem};
use crate::ingest::Ingest;
use crate::window::RecordKind;
use crate::{Error, Result};

type Labels = Vec<(&'static str, String)>;

const SERVICES: [&str; 5] = ["Kafka", "Cassandra", "Redis", crate::registry::SERVICE, super::scratch::SERVICE];

pub struct Metrics {
    registry: Registry,
    events: Family<Labels, Counter>,
    dead_letters: Family<Labels, Counter>,
    unusable_values: Family<Labels, Counter>,
    guessed_times: Family<Labels, Counter>,
    field_seen: Family<Labels, Gauge>,
    results: Family<Labels, Counter>,
    lag: Family<Labels, Gauge>,
    watermark_delay: Family<Labels, Gauge>,
    state_bytes: Family<Labels, Gauge>,
    scratch_bytes: Family<Labels, Gauge>,
    write_seconds: Family<Labels, Histogram, fn() -> Histogram>,
    errors: Family<Labels, Counter>,
    failing: Family<Labels, Gauge>,
    pub rebalances: Counter,
    pub recoveries: Counter,
    pub health: Health,
}

fn of_service(service: &str) -> Labels {
    vec![("service", service.to_lowercase())]
}

fn of_stream(stream: &str, label: &'static str, value: &str) -> Labels {
    vec![("stream", stream.into()), (label, value.into())]
}

impl Metrics {
    pub fn new(config: &Config) -> Metrics {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut all = Registry::with_prefix("tidemark");
        let registry = &mut all;
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 2.0, 15));
        add(registry, "state_budget_bytes", "What open windows may take in memory", <Gauge>::default())
            .set(config.worker.state_budget.as_u64() as i64);
        let metrics = Metrics {
            events: add(
                registry,
                "events",
                "Committed records by outcome; too_late events are also accepted",
                Family::default(),
            ),
            dead_letters: add(registry, "dead_letters", "Committed dead letters by reason", Family::default()),
            unusable_values: add(registry, "unusable_values", "Values that were left out, by field", Family::default()),
            guessed_times: add(registry, "guessed_times", "Times whose year or offset was guessed", Family::default()),
            field_seen: add(registry, "field_seen", "1 once some event has had the field", Family::default()),
            results: add(registry, "results", "Committed result records by kind", Family::default()),
            lag: add(
                registry,
                "lag_records",
                "Records of a consumer's partitions that it has not read",
                Family::default(),
            ),
            watermark_delay: add(
                registry,
                "watermark_delay_seconds",
                "How far the lowest active watermark is behind the wall clock",
                Family::default(),
            ),
            state_bytes: add(
                registry,
                "state_bytes",
                "An estimate of what open windows take in memory",
                Family::default(),
            ),
            scratch_bytes: add(registry, "scratch_bytes", "What open windows take on disk", Family::default()),
            write_seconds: add(
                registry,
                "write_seconds",
                "How long a batch's write or commit took",
                Family::new_with_constructor(histogram),
            ),
            errors: add(registry, "service_errors", "Requests that failed and will be tried again", Family::default()),
            failing: add(
                registry,
                "service_failing",
                "1 from a service's failure until its next success",
                Family::default(),
            ),
            rebalances: add(
                registry,
                "rebalances",
                "Assignments of partitions to this worker's consumers",
                Counter::default(),
            ),
            recoveries: add(
                registry,
                "recoveries",
                "Restarts from what is committed, after a failure",
                Counter::default(),
            ),
            health: Health::new(config, registry),
            registry: all,
        };
        for (name, stream) in &config.streams {
            metrics.count_events(name, Ledger::default());
            metrics.set_progress(name, 0, 0, 0);
            metrics.set_foreign_lag(name, 0);
            // A counter that appears with its first count shows no increase.
            for reason in DeadLetterReason::ALL {
                drop(metrics.dead_letters.get_or_create(&of_stream(name, "reason", reason.name())));
            }
            for labels in Ingest::fields_of(config, stream).iter().map(|field| of_stream(name, "field", field)) {
                drop((metrics.unusable_values.get_or_create(&labels), metrics.field_seen.get_or_create(&labels)));
            }
            drop(metrics.guessed_times.get_or_create(&vec![("stream", name.clone())]));
        }
        config
            .windows
            .keys()
            .for_each(|window| RecordKind::ALL.into_iter().for_each(|kind| metrics.count_results(window, kind, 0)));
        metrics.set_state_bytes(0, 0, 0);
        for service in SERVICES {
            drop((
                metrics.write_seconds.get_or_create(&of_service(service)),
                metrics.errors.get_or_create(&of_service(service)),
            ));
            metrics.succeeded(service);
        }
        metrics
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }

    /// Why the worker is not ready, if it is not.
    pub fn obstacle(&self) -> Option<String> {
        let failing = SERVICES.into_iter().find(|service| self.failing.get_or_create(&of_service(service)).get() > 0);
        failing.map(|service| format!("{service} is not available")).or_else(|| self.health.obstacle())
    }

    pub fn count_events(
        &self,
        stream: &str,
        Ledger { accepted, filtered, duplicates, dead, skipped, too_late, .. }: Ledger,
    ) {
        for (outcome, count) in [
            ("accepted", accepted),
            ("filtered", filtered),
            ("duplicate", duplicates),
            ("dead", dead),
            ("skipped", skipped),
            ("too_late", too_late),
        ] {
            self.events.get_or_create(&of_stream(stream, "outcome", outcome)).inc_by(count);
        }
    }

    pub fn count_finding(&self, stream: &str, Finding { problem, subject, count, .. }: &Finding) {
        let (family, labels) = match problem {
            Problem::Dead => (&self.dead_letters, of_stream(stream, "reason", subject)),
            Problem::Unusable => (&self.unusable_values, of_stream(stream, "field", subject)),
            Problem::Guessed => (&self.guessed_times, vec![("stream", stream.into())]),
            Problem::TooLate | Problem::Leap | Problem::MissingField => return,
        };
        family.get_or_create(&labels).inc_by(*count);
    }

    /// A field that the configuration no longer names has no gauge.
    pub fn saw_field(&self, stream: &str, field: &str) {
        self.field_seen.get(&of_stream(stream, "field", field)).map(|gauge| gauge.set(1));
    }

    pub fn count_results(&self, window: &str, kind: RecordKind, count: u64) {
        self.results.get_or_create(&vec![("window", window.into()), ("kind", kind.name().into())]).inc_by(count);
    }

    pub fn set_progress(&self, stream: &str, consumer: usize, lag: i64, delay_seconds: i64) {
        let labels = vec![("stream", stream.into()), ("consumer", consumer.to_string())];
        self.lag.get_or_create(&labels).set(lag);
        self.watermark_delay.get_or_create(&labels).set(delay_seconds);
    }

    /// Records in partitions that another program has taken from the stream's group.
    pub fn set_foreign_lag(&self, stream: &str, lag: i64) {
        self.lag.get_or_create(&vec![("stream", stream.into()), ("consumer", "foreign".into())]).set(lag);
    }

    pub fn set_state_bytes(&self, consumer: usize, in_memory: u64, on_disk: u64) {
        let labels = vec![("consumer", consumer.to_string())];
        self.state_bytes.get_or_create(&labels).set(in_memory as i64);
        self.scratch_bytes.get_or_create(&labels).set(on_disk as i64);
    }

    pub fn failed(&self, error: &Error) {
        if let Error::Unavailable { service, .. } = error {
            self.errors.get_or_create(&of_service(service)).inc();
            self.failing.get_or_create(&of_service(service)).set(1);
        }
    }

    pub fn succeeded(&self, service: &str) {
        self.failing.get_or_create(&of_service(service)).set(0);
    }

    /// A worker that has just resumed has heard from every service that it needs.
    pub fn resumed(&self) {
        SERVICES.into_iter().for_each(|service| self.succeeded(service));
    }

    pub async fn time(&self, service: &str, write: impl Future<Output = Result<()>>) -> Result<()> {
        let began = Instant::now();
        write.await?;
        self.write_seconds.get_or_create(&of_service(service)).observe(began.elapsed().as_secs_f64());
        self.succeeded(service);
        Ok(())
    }
}
