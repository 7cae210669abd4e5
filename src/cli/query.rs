//! `tidemark query`.

use futures::TryStreamExt;
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::output::{Output, or_dash, printable};
use crate::Result;
use crate::analyzer::{Answer, Value};
use crate::query::{AnalyzerQuery, Listing, Queries, SeriesQuery, WindowQuery, write_item};
use crate::series::Item;

pub const TIMES: &str = "A time T is RFC 3339, a date, epoch digits, `now`, or relative such as -15m. \
    With no offset it is in UTC, or in the window's `time_zone` if it has one.";
/// A long answer is shown as one table after another, so that it streams.
const TABLE_ROWS: usize = 200;

#[derive(clap::Subcommand)]
pub enum Query {
    /// A series' items, in order of time
    #[command(after_help = TIMES)]
    Series {
        name: String,
        #[command(flatten)]
        query: SeriesQuery,
    },
    /// The latest result of each window that starts in the range
    #[command(after_help = TIMES)]
    Window {
        name: String,
        #[command(flatten)]
        query: WindowQuery,
    },
    /// An analyzer's figure over its rolling window, or over a range
    #[command(after_help = TIMES)]
    Analyzer {
        name: String,
        #[command(flatten)]
        query: AnalyzerQuery,
    },
}

impl Query {
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let mut output = Output::new();
        match self {
            Query::Series { name, query } if output.is_terminal => {
                let row = |item: &Item| vec![item.time.to_string(), item.id.clone(), item.json.clone()];
                show(queries.series(&name, &query).await?, query.page.limit, &["time", "id", "item"], row, &mut output)
                    .await
            }
            Query::Series { name, query } => print(queries.series(&name, &query).await?, write_item, &mut output).await,
            Query::Window { name, query } if output.is_terminal => {
                let listing = queries.window(&name, &query).await?;
                let values = queries.config.windows[&name].values.keys().map(String::as_str);
                let header: Vec<&str> = RESULT_COLUMNS.into_iter().chain(values).collect();
                show(listing, query.page.limit, &header, |item| result_row(&item.json).unwrap_or_default(), &mut output)
                    .await
            }
            Query::Window { name, query } => {
                print(queries.window(&name, &query).await?, |item, to| to.push_str(&item.json), &mut output).await
            }
            Query::Analyzer { name, query } => answer(&queries.analyzer(&name, &query).await?, &mut output),
        }?;
        output.flush()
    }
}

async fn print(listing: Listing, write: fn(&Item, &mut String), output: &mut Output) -> Result<()> {
    let (Listing { mut items, hint_if_empty: mut hint, warning }, mut line) = (listing, String::new());
    warning.inspect(|warning| tracing::warn!("{warning}"));
    while let Some(item) = items.try_next().await? {
        hint = None;
        line.clear();
        write(&item, &mut line);
        output.json_text(line.as_bytes())?;
    }
    hint.iter().for_each(|hint| tracing::info!("{hint}"));
    Ok(())
}

async fn show(
    Listing { mut items, hint_if_empty, warning }: Listing,
    limit: Option<u64>,
    header: &[&str],
    row: fn(&Item) -> Vec<String>,
    output: &mut Output,
) -> Result<()> {
    let (mut tables, mut count) = ((&mut items).try_chunks(TABLE_ROWS), 0);
    while let Some(items) = tables.try_next().await.map_err(|error| error.1)? {
        count += items.len() as u64;
        output.table(header, items.iter().map(row))?;
        output.flush()?;
    }
    warning.inspect(|warning| tracing::warn!("{warning}"));
    match items.cursor() {
        _ if let (0, Some(hint)) = (count, hint_if_empty) => output.say(&format!("Nothing is stored there: {hint}")),
        _ if count == 0 => output.say("Nothing is stored there."),
        Some(cursor) if Some(count) == limit => output.say(&format!("To go on: --after {cursor}")),
        _ => Ok(()),
    }
}

const RESULT_COLUMNS: [&str; 5] = ["start", "end", "key", "kind", "revision"];

/// Values stay as their JSON text, so no digit of a large sum is lost.
fn result_row(json: &str) -> Option<Vec<String>> {
    let record: IndexMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let values: IndexMap<String, &RawValue> = serde_json::from_str(record.get("values")?.get()).ok()?;
    let cells = RESULT_COLUMNS.iter().filter_map(|column| record.get(*column)).chain(values.values());
    Some(cells.map(|cell| serde_json::from_str(cell.get()).unwrap_or_else(|_| cell.get().to_owned())).collect())
}

fn answer(answer: &Answer, output: &mut Output) -> Result<()> {
    answer.hint.iter().for_each(|hint| tracing::info!("{hint}"));
    if !output.is_terminal {
        return output.json_text(&serde_json::to_vec(answer).expect("plain data has a JSON form"));
    }
    let key = answer.key.clone().unwrap_or_else(|| format!("all {} keys", answer.keys.unwrap_or(0)));
    let value = match &answer.value {
        Value::Top(top) => {
            output.say(&format!("{}, from {} to {}", printable(&key), answer.from, answer.to))?;
            let rows = top.iter().map(|one| vec![one.rank.to_string(), one.item.clone(), one.score.to_string()]);
            return output.table(&["rank", "item", "score"], rows);
        }
        Value::Number(number) => Some(number),
        Value::None => None,
    };
    output.table(
        &["key", "from", "to", "value"],
        [vec![key, answer.from.to_string(), answer.to.to_string(), or_dash(value)]],
    )
}
