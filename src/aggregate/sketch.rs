//! `distinct` and `quantile` in bounded space, on Apache DataSketches' HyperLogLog and DDSketch.

use datasketches::ddsketch::{DatadogDeserializer, DdSketch, DdSketchBuilder, StoreKind};
use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Serialize};

use crate::config::Fraction;
use crate::event::Number;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Vec<u8>", try_from = "Vec<u8>")]
pub struct DistinctSketch(HllUnion);

impl DistinctSketch {
    /// `error` is the standard error, which is 1.04 over the root of the number of registers.
    pub fn new(error: Fraction) -> DistinctSketch {
        let log_registers = (1.04 / error.value()).powi(2).log2().ceil().clamp(7.0, 16.0);
        DistinctSketch(HllUnion::new(log_registers as u8).expect("clamped to what the sketch allows"))
    }

    /// Returns how many bytes it has grown by.
    pub fn add(&mut self, item: &str) -> usize {
        let before = self.heap_bytes();
        // How the standard library feeds text to a hasher may change, and stored sketches must stay mergeable.
        self.0.update_value(xxhash_rust::xxh3::xxh3_64(item.as_bytes()).to_le());
        self.heap_bytes().saturating_sub(before)
    }

    pub fn merge(&mut self, other: &DistinctSketch) {
        self.0.update(&other.0.to_sketch(HllType::Hll8));
    }

    pub fn estimate(&self) -> u64 {
        // The other estimator depends on the order of arrival.
        self.0.composite_estimate().round() as u64
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.estimated_size()
    }
}

impl From<DistinctSketch> for Vec<u8> {
    fn from(sketch: DistinctSketch) -> Vec<u8> {
        sketch.0.serialize(HllType::Hll8)
    }
}

impl TryFrom<Vec<u8>> for DistinctSketch {
    type Error = datasketches::error::Error;

    fn try_from(bytes: Vec<u8>) -> Result<DistinctSketch, Self::Error> {
        let sketch = HllSketch::deserialize(&bytes)?;
        let mut union = HllUnion::new(sketch.lg_config_k())?;
        union.update(&sketch);
        Ok(DistinctSketch(union))
    }
}

/// Stored in Datadog's encoding, because the library may still change its own.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Vec<u8>", try_from = "Vec<u8>")]
pub struct QuantileSketch(DdSketch);

impl QuantileSketch {
    pub fn new(error: Fraction) -> QuantileSketch {
        // A bounded store would give up the stated error on its lowest values.
        let sketch = DdSketchBuilder::new(error.value().clamp(0.001, 0.2)).store(StoreKind::Sparse).build();
        QuantileSketch(sketch.expect("clamped to what the sketch allows"))
    }

    /// Returns how many bytes it has grown by.
    pub fn add(&mut self, value: Number) -> usize {
        let before = self.heap_bytes();
        self.0.update(value.float());
        self.heap_bytes() - before
    }

    pub fn merge(&mut self, other: &QuantileSketch) {
        if self.0.merge(&other.0).is_err() {
            // The same accuracy can come back from its encoding a last digit apart.
            other.0.iter().for_each(|(value, times)| self.0.update_with_weight(value, times));
        }
    }

    /// Reads the bins alone. The library would clamp to extremes that the encoding does not keep.
    pub fn quantile(&self, q: Fraction) -> Option<Number> {
        let (rank, mut seen) = (q.rank(self.0.total_weight())?, 0);
        let (value, _) = self.0.iter().find(|(_, times)| {
            seen += times;
            seen > rank
        })?;
        Some(value.into())
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.estimated_size()
    }
}

impl From<QuantileSketch> for Vec<u8> {
    fn from(sketch: QuantileSketch) -> Vec<u8> {
        sketch.0.serialize_datadog_binary().expect("a bin holds fewer than 2^53 values")
    }
}

impl TryFrom<Vec<u8>> for QuantileSketch {
    type Error = datasketches::error::Error;

    fn try_from(bytes: Vec<u8>) -> Result<QuantileSketch, Self::Error> {
        DdSketch::deserialize_with(&bytes, DatadogDeserializer::binary(StoreKind::Sparse)).map(QuantileSketch)
    }
}
