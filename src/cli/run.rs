//! `tidemark run`: the worker, its HTTP server, and its signals.

use std::sync::Arc;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio_util::sync::CancellationToken;

use crate::{Config, Error, Result, http, worker};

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
    worker::run(config, options, metrics, stop).await
}
