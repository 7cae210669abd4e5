//! `tidemark run`: the worker, its HTTP server, and its signals.

use std::sync::Arc;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio_util::sync::CancellationToken;

use crate::{Config, Error, Result, http, worker};

/// Inside the 30 seconds that Kubernetes and systemd grant by default.
const LONGEST_STOP: Duration = Duration::from_secs(20);

pub async fn run(config: Arc<Config>, options: worker::Options) -> Result<()> {
    let stop = CancellationToken::new();
    let mut signals = Signals::new([SIGTERM, SIGINT]).map_err(Error::io("handling signals"))?;
    let on_signal = stop.clone();
    std::thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        tracing::info!("stopping after this batch; a second signal stops at once");
        on_signal.cancel();
        if let Some(signal) = signals.next() {
            signal_hook::low_level::exit(128 + signal);
        }
    });

    let metrics = Arc::new(worker::Metrics::new(&config));
    let _server = http::serve(config.clone(), metrics.clone()).await?;
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(LONGEST_STOP).await;
        tracing::warn!(
            "Kafka did not answer in time, so this worker leaves without telling its groups; nothing is lost"
        );
    };
    tokio::select! {
        outcome = worker::run(config, options, metrics, stop.clone()) => outcome,
        () = overdue => Ok(()),
    }
}
