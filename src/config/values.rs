//! `[window.*.values]`: what is computed for each window.

use serde::{Deserialize, Serialize};

use super::source::Form;
use super::{Field, Filter, PortableExpression};

pub const MAX_TOP_ITEMS: u32 = 1000;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "Form<Table>")]
pub struct Value {
    pub function: Function,
    /// Only a formula and a count of all events have none.
    pub field: Option<Field>,
    #[serde(rename = "where")]
    pub filter: Option<Filter>,
    pub weight: Option<Field>,
    pub formula: Option<PortableExpression>,
    /// It stands at this byte of the file.
    #[serde(skip)]
    pub(super) place: usize,
}

impl Value {
    pub fn of(function: Function, field: Option<Field>) -> Value {
        Value { function, field, filter: None, weight: None, formula: None, place: 0 }
    }

    pub(super) fn counts_every_event(&self) -> bool {
        self.function == Function::Count && self.field.is_none() && self.filter.is_none()
    }
}

/// `sketch` is the relative error that is allowed; without it the result is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    Distinct { sketch: Option<Fraction> },
    Top { k: u32 },
    Quantile { q: Fraction, sketch: Option<Fraction> },
    First,
    Last,
    Stddev,
    WeightedTop { k: u32 },
    Formula,
}

impl Function {
    /// Returns how many items it lists, if it is a `top`.
    pub fn top_items(self) -> Option<u32> {
        if let Function::Top { k } | Function::WeightedTop { k } = self { Some(k) } else { None }
    }
}

/// A number from 0 to 1, held in decimal so that 0.29 of 100 is 29.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fraction {
    billionths: u32,
}

impl Fraction {
    const ONE: u32 = 1_000_000_000;

    /// Clamps to the range from 0 to 1.
    pub fn new(value: f64) -> Fraction {
        Fraction { billionths: (value.clamp(0.0, 1.0) * f64::from(Fraction::ONE)).round() as u32 }
    }

    pub fn value(self) -> f64 {
        f64::from(self.billionths) / f64::from(Fraction::ONE)
    }

    /// The rank, from 0, of this quantile among `count` values.
    pub fn rank(self, count: u64) -> Option<u64> {
        let last = u128::from(count.checked_sub(1)?);
        Some((last * u128::from(self.billionths.min(Fraction::ONE)) / u128::from(Fraction::ONE)) as u64)
    }

    pub(super) fn sketch_error(value: Option<f64>, least: f64) -> Result<Option<Fraction>, String> {
        match value {
            Some(error) if !(least..=0.2).contains(&error) => {
                Err(format!("`sketch` is the relative error, from {least} to 0.2; leave it out for an exact result"))
            }
            _ => Ok(value.map(Fraction::new)),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    count: Option<Field>,
    sum: Option<Field>,
    min: Option<Field>,
    max: Option<Field>,
    mean: Option<Field>,
    distinct: Option<Field>,
    top: Option<Field>,
    quantile: Option<Field>,
    first: Option<Field>,
    last: Option<Field>,
    stddev: Option<Field>,
    formula: Option<PortableExpression>,
    r#where: Option<Filter>,
    weight: Option<Field>,
    k: Option<u32>,
    q: Option<f64>,
    sketch: Option<f64>,
}

pub fn top_size(k: Option<u32>) -> Result<u32, String> {
    Some(k.unwrap_or(10))
        .filter(|k| (1..=MAX_TOP_ITEMS).contains(k))
        .ok_or(format!("`k` goes from 1 to {MAX_TOP_ITEMS}"))
}

impl TryFrom<Form<Table>> for Value {
    type Error = String;

    fn try_from(form: Form<Table>) -> Result<Value, String> {
        const EXPECTED: &str = "a value is \"count\", or a table with one of `count`, `sum`, `min`, `max`, `mean`, \
                                `stddev`, `first`, `last`, `distinct`, `top`, `quantile` and `formula`, such as { sum = \"bytes\" }";
        let mut table = match form {
            Form::Text(text) if text == "count" => return Ok(Value::of(Function::Count, None)),
            Form::Long(table) => table,
            _ => return Err(EXPECTED.into()),
        };
        let plain = [
            (table.count, Function::Count),
            (table.sum, Function::Sum),
            (table.min, Function::Min),
            (table.max, Function::Max),
            (table.mean, Function::Mean),
            (table.first, Function::First),
            (table.last, Function::Last),
            (table.stddev, Function::Stddev),
        ];
        let mut named: Vec<_> = plain.into_iter().filter(|(field, _)| field.is_some()).collect();
        if table.distinct.is_some() {
            let sketch = Fraction::sketch_error(table.sketch.take(), 0.005)?;
            named.push((table.distinct, Function::Distinct { sketch }));
        }
        if table.top.is_some() {
            let k = top_size(table.k.take())?;
            named.push((
                table.top,
                if table.weight.is_some() { Function::WeightedTop { k } } else { Function::Top { k } },
            ));
        }
        named.extend(table.formula.as_ref().map(|_| (None, Function::Formula)));
        if table.quantile.is_some() {
            let q = table.q.take().filter(|q| (0.0..=1.0).contains(q));
            let q = Fraction::new(q.ok_or("a quantile needs `q` from 0 to 1, such as q = 0.95")?);
            let sketch = Fraction::sketch_error(table.sketch.take(), 0.001)?;
            named.push((table.quantile, Function::Quantile { q, sketch }));
        }
        let [(field, function)] = <[_; 1]>::try_from(named).map_err(|_| EXPECTED)?;
        if table.k.is_some() || table.q.is_some() || table.sketch.is_some() {
            return Err("`k` goes with `top`, `q` with `quantile`, and `sketch` with `distinct` or `quantile`".into());
        }
        if table.weight.is_some() && function.top_items().is_none() {
            return Err(
                "`weight` goes with `top`; for any other value, compute a field in the stream's `fields`".into()
            );
        }
        if table.r#where.is_some() && function == Function::Formula {
            return Err("a formula reads no events; put `where` on the values that it uses, or write CASE WHEN".into());
        }
        let field = field.filter(|field| function != Function::Count || field.path() != "*");
        Ok(Value { function, field, filter: table.r#where, weight: table.weight, formula: table.formula, place: 0 })
    }
}
