//! `[alert.*]`: a condition on a window's values.

use serde::Deserialize;

use super::{PortableExpression, Window};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alert {
    #[serde(default)]
    pub window: String,
    pub when: PortableExpression,
}

impl Alert {
    pub(super) fn check(&self, window: &Window) -> Result<(), String> {
        let values: Vec<_> = window.values.keys().map(String::as_str).collect();
        self.when.ensure_condition()?;
        self.when.ensure_reads_only(&values, &format!("the values of the window `{}`", window.name))
    }
}
