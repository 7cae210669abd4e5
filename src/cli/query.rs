//! `tidemark query`.

use futures::TryStreamExt;

use super::output::{Output, or_dash, printable};
use crate::Result;
use crate::analyzer::{Answer, Value};
use crate::query::{AnalyzerQuery, Format, Listing, Page, Queries, SeriesQuery, WindowQuery, write_item};
use crate::series::Item;
use crate::sheet::{Row, answer_rows};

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
            Query::Series { name, query } => {
                list(queries.series(&name, &query).await?, &query.page, write_item, &mut output).await
            }
            Query::Window { name, query } => {
                list(queries.window(&name, &query).await?, &query.page, |item, to| to.push_str(&item.json), &mut output)
                    .await
            }
            Query::Analyzer { name, query } => {
                let answers = queries.analyzer(&name, &query).await?;
                answers.iter().flat_map(|answer| &answer.hint).for_each(|hint| tracing::info!("{hint}"));
                let mut rows = answer_rows(&answers, queries.analyzer_named(&name)?.is_ranking());
                match chosen(query.format, &output) {
                    Format::Csv => rows.try_for_each(|row| output.csv(row)),
                    Format::Json => answers.iter().try_for_each(|answer| {
                        output.json_text(&serde_json::to_vec(answer).expect("plain data has a JSON form"))
                    }),
                    Format::Table if query.has_one_answer() => show_answer(&answers[0], &mut output),
                    Format::Table => output.table(&shown(rows.next().unwrap_or_default()), rows.map(shown)),
                }
            }
        }?;
        output.flush()
    }
}

fn chosen(format: Option<Format>, output: &Output) -> Format {
    format.unwrap_or(if output.is_terminal { Format::Table } else { Format::Json })
}

fn shown(row: Row) -> Vec<String> {
    row.into_iter().map(|cell| cell.unwrap_or_else(|| "null".into())).collect()
}

async fn list(listing: Listing, page: &Page, write_json: fn(&Item, &mut String), output: &mut Output) -> Result<()> {
    let format = chosen(page.format, output);
    if format == Format::Table {
        return show(listing, page.limit, output).await;
    }
    let (Listing { mut items, hint_if_empty: mut hint, warning }, mut line) = (listing, String::new());
    warning.inspect(|warning| tracing::warn!("{warning}"));
    if format == Format::Csv {
        output.csv(items.columns.header())?;
    }
    while let Some(item) = items.try_next().await? {
        hint = None;
        if format == Format::Csv {
            output.csv(items.columns.row(&item)?)?;
        } else {
            line.clear();
            write_json(&item, &mut line);
            output.json_text(line.as_bytes())?;
        }
    }
    hint.iter().for_each(|hint| tracing::info!("{hint}"));
    Ok(())
}

async fn show(
    Listing { mut items, hint_if_empty, warning }: Listing,
    limit: Option<u64>,
    output: &mut Output,
) -> Result<()> {
    let columns = items.columns.clone();
    let (mut tables, mut count) = ((&mut items).try_chunks(TABLE_ROWS), 0);
    while let Some(items) = tables.try_next().await.map_err(|error| error.1)? {
        count += items.len() as u64;
        let rows = items.iter().map(|item| columns.row(item).map(shown)).collect::<Result<Vec<_>>>()?;
        output.table(&shown(columns.header()), rows)?;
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

fn show_answer(answer: &Answer, output: &mut Output) -> Result<()> {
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
