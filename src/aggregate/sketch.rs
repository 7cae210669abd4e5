//! `distinct` in bounded space, on Apache DataSketches' HyperLogLog.

use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Serialize};

use crate::config::Fraction;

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
