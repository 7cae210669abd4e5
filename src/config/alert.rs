//! `[alert.*]`: a condition on a window's values.

use serde::Deserialize;

use super::{Expression, Function, GridShape, Operation, PortableExpression, Shape, Window};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alert {
    #[serde(default)]
    pub window: String,
    pub when: PortableExpression,
}

impl Alert {
    pub(super) fn check(&self, window: &Window) -> Result<(), String> {
        self.when.ensure_condition()?;
        self.when
            .ensure_reads_only(&window.values_as_written(), &format!("the values of the window `{}`", window.name))?;
        self.ensure_it_can_hold(window)
    }

    /// An alert that is never raised looks just like a system that is well.
    fn ensure_it_can_hold(&self, window: &Window) -> Result<(), String> {
        let is_filled = matches!(window.shape, Shape::Grid(GridShape { fill: Some(_), .. }));
        match &self.when.expression {
            Expression::Field(field)
                if let Some(value) = window.values.get(field.path())
                    && !matches!(value.function, Function::First | Function::Last | Function::Formula) =>
            {
                Err(format!("`{0}` is neither true nor false; compare it, as in {0} > 0", field.path()))
            }
            Expression::Call(operation, operands)
                if let [Expression::Field(field), Expression::Number(bound)] = &operands[..]
                    && matches!(
                        (operation, bound.as_str()),
                        (Operation::Eq | Operation::Lte, "0") | (Operation::Lt, "1")
                    )
                    && window
                        .values
                        .get(field.path())
                        .is_some_and(|value| value.counts_every_event() && !is_filled) =>
            {
                Err("a window with no events is sent only with `fill`; give a tumbling or hopping window that key"
                    .into())
            }
            _ => Ok(()),
        }
    }
}
