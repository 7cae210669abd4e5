//! Reads from an event what each of a window's values needs.

use crate::aggregate::{Bins, Operand};
use crate::config::{Function, Stream, Value, Window};
use crate::event::{Amount, Decimal, Event, FieldExtractor, Json, MAX_KEY_BYTES, Predicate, Slot};

/// What the `top` items of one result may weigh, so that a record with its `previous` fits the topic.
const MAX_TOP_BYTES: usize = 2 << 20;

pub struct OperandReader {
    pub function: Function,
    /// Two readers with the same identity read the same.
    pub identity: serde_json::Value,
    predicate: Predicate,
    field: Option<Slot>,
    weight: Option<Slot>,
    sketch: Option<Bins>,
    max_top_item_bytes: usize,
}

impl OperandReader {
    pub fn all(window: &Window, stream: &Stream, extractor: &mut FieldExtractor) -> Vec<OperandReader> {
        let top_items: u32 = window.values.values().filter_map(|value| value.function.top_items()).sum();
        let reader = |&Value { function, ref field, ref filter, ref weight, .. }: &Value| {
            let error = if let Function::Quantile { sketch, .. } = function { sketch } else { None };
            let max_top_item_bytes = MAX_KEY_BYTES.min(MAX_TOP_BYTES / top_items.max(1) as usize);
            OperandReader {
                function,
                identity: serde_json::json!([function, field, filter, weight, max_top_item_bytes]),
                predicate: Predicate::new(&filter.clone().unwrap_or_default(), &stream.time_settings(), extractor),
                field: field.as_ref().map(|field| extractor.want(field)),
                weight: weight.as_ref().map(|field| extractor.want(field)),
                sketch: error.map(|error| Bins::new(Some(error))),
                max_top_item_bytes,
            }
        };
        window.values.values().map(reader).collect()
    }

    /// Counts and sums are written straight to their place, since an operand is large to hand back.
    #[inline(always)]
    pub fn read(&self, event: &Event<'_>, operand: &mut Operand) {
        match self.field {
            _ if !self.predicate.passes(event) => *operand = Operand::Missing,
            None => *operand = Operand::Present,
            Some(slot)
                if let Function::Sum = self.function
                    && let Some(value) = event.get(slot)
                    && let Some(integer) = value.plain_integer() =>
            {
                *operand = Operand::Amount(Amount::Exact(Decimal::whole(integer.into())));
            }
            Some(slot) => *operand = self.read_field(slot, event),
        }
    }

    #[inline(never)]
    fn read_field(&self, slot: Slot, event: &Event<'_>) -> Operand {
        let operand = event.usable(slot, |value| match self.function {
            Function::Count | Function::Formula => Ok(Operand::Present),
            Function::Sum | Function::Mean | Function::Stddev => value.amount().map(Operand::Amount),
            Function::Distinct { .. } => Ok(Operand::Text(value.key()?.as_ref().into())),
            Function::Top { .. } => Ok(Operand::Text(value.key_within(self.max_top_item_bytes)?.as_ref().into())),
            Function::WeightedTop { .. } => self.weighted(value, event),
            Function::Min | Function::Max => value.quantity().map(Operand::Number),
            Function::Quantile { .. } => value.quantity().map(|number| Operand::sample(number, self.sketch)),
            Function::First | Function::Last => Operand::scalar(value),
        });
        operand.unwrap_or(Operand::Missing)
    }

    fn weighted(&self, item: Json<'_>, event: &Event<'_>) -> Result<Operand, String> {
        let item = item.key_within(self.max_top_item_bytes)?;
        let exact = |weight: Json<'_>| {
            weight.decimal(Decimal::PLACES)?.ok_or("which is a weight beyond 2^64; scale it down".into())
        };
        let weight = self.weight.and_then(|slot| event.usable(slot, exact));
        Ok(weight.map_or(Operand::Missing, |weight| Operand::Weighted(item.as_ref().into(), weight)))
    }
}
