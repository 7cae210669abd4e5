//! Answers as rows and columns, for CSV and for tables.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Result;
use crate::analyzer::{Answer, Value};
use crate::event::Json;
use crate::series::Item;

const RESULT_COLUMNS: [&str; 5] = ["start", "end", "key", "kind", "revision"];
/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A cell that is `None` is null. Numbers stay as their JSON text, so no digit of a large sum is lost.
pub type Row = Vec<Option<String>>;

#[derive(Clone)]
pub enum Columns {
    Series,
    /// These are the names of the window's values.
    Results(Arc<[String]>),
}

#[derive(Deserialize)]
struct ResultRecord<'a> {
    #[serde(borrow)]
    values: HashMap<String, &'a RawValue>,
}

pub fn values_of(result: &Item) -> Result<HashMap<String, &RawValue>> {
    result.parse().map(|ResultRecord { values }| values)
}

fn cell(json: Option<&&RawValue>) -> Option<String> {
    let json = json?.get();
    (json != "null").then(|| Json(json).text().map_or_else(|_| json.into(), Into::into))
}

fn texts<'a>(names: impl IntoIterator<Item = &'a str>) -> Row {
    names.into_iter().map(|name| Some(name.to_owned())).collect()
}

impl Columns {
    pub fn header(&self) -> Row {
        match self {
            Columns::Series => texts(["time", "id", "item"]),
            Columns::Results(values) => texts(RESULT_COLUMNS.into_iter().chain(values.iter().map(String::as_str))),
        }
    }

    pub fn row(&self, item: &Item) -> Result<Row> {
        let Columns::Results(names) = self else { return Ok(texts([&item.time.to_string(), &*item.id, &*item.json])) };
        let (record, values) = (item.parse::<HashMap<&str, &RawValue>>()?, values_of(item)?);
        let own = RESULT_COLUMNS.iter().map(|column| record.get(column));
        Ok(own.chain(names.iter().map(|name| values.get(name))).map(cell).collect())
    }
}

/// The first row is the header. A ranking has a row for each of its items.
pub fn answer_rows(answers: &[Answer], is_ranking: bool) -> impl Iterator<Item = Row> {
    let last: &[&str] = if is_ranking { &["rank", "item", "score"] } else { &["value"] };
    let rows = answers.iter().flat_map(|Answer { key, from, to, value, .. }| {
        let ends = match value {
            Value::None => vec![vec![None]],
            Value::Number(number) => vec![vec![Some(number.to_string())]],
            Value::Top(top) => {
                top.iter().map(|one| texts([&one.rank.to_string(), &*one.item, &one.score.to_string()])).collect()
            }
        };
        ends.into_iter().map(move |end| [vec![key.clone(), Some(from.to_string()), Some(to.to_string())], end].concat())
    });
    [texts(["key", "from", "to"].iter().chain(last).copied())].into_iter().chain(rows)
}

/// Returns one record of CSV, with no line end. Text that a spreadsheet would run gets an apostrophe in front.
pub fn csv_record(row: Row) -> String {
    let guard = |text: String| {
        let is_formula = text.trim_start().starts_with(FORMULA_STARTS) && !Json(&text).is_spelt_as_number();
        if is_formula || text.starts_with(['\t', '\r']) { format!("'{text}") } else { text }
    };
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(row.into_iter().map(|cell| guard(cell.unwrap_or_default()))).expect("a vector takes any bytes");
    let mut line =
        String::from_utf8(writer.into_inner().expect("a vector takes any bytes")).expect("every cell is text");
    line.pop();
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let cells = ["=1+1", " @SUM(A1)", "-2+3", "+1", "\tx", "-2.5", "a-b", "a,\"b\"\n", ""];
        assert_eq!(csv_record(texts(cells)), "'=1+1,' @SUM(A1),'-2+3,'+1,'\tx,-2.5,a-b,\"a,\"\"b\"\"\n\",");
    }
}
