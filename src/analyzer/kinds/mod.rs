//! The kinds of analyzer. Each has a file, with its keys, its writes and its queries.
//!
//! A new kind is a variant of `AnalyzerKind` and of `Increment`, a file here, and a line in [`backend_of`].

mod counter;
mod hyperloglog;
mod pv;
mod quantile;
mod samples;
mod topk;
mod uv;

use super::backend::AnalyzerBackend;
use crate::config::{self, AnalyzerKind};
use counter::Counter;
use pv::PageViews;
use quantile::Quantile;
use topk::TopK;
use uv::Visitors;

pub fn backend_of(settings: &config::Analyzer) -> Box<dyn AnalyzerBackend> {
    match settings.kind {
        AnalyzerKind::Counter => Box::new(Counter::new(settings)),
        AnalyzerKind::Pv => Box::new(PageViews { root: settings.root() }),
        AnalyzerKind::Uv => Box::new(Visitors { root: settings.root() }),
        AnalyzerKind::Topk => Box::new(TopK {
            root: settings.root(),
            bucket: settings.bucket,
            k: settings.k as usize,
            is_weighted: settings.weight.is_some(),
        }),
        AnalyzerKind::Quantile => Box::new(Quantile::new(settings)),
    }
}
