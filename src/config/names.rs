//! The checks that span tables: names are usable, refer to something, and do not collide in a store.

use std::collections::HashMap;
use std::path::Path;

use super::{Config, WebService};

/// The longest keyspace or table name that every Cassandra accepts.
const LONGEST: usize = 48;

/// How far each backfill, or each window with alerts, has come must fit the 4 KiB that a broker stores with an offset.
const MAX_BACKFILLS: usize = 100;
const MAX_WINDOWS_WITH_ALERTS: usize = 40;

/// What follows the deployment's name in each topic that it writes.
pub const TOPIC_SUFFIXES: [&str; 5] = ["results", "late", "dead", "partials", "journal"];
/// Only a deployment with alerts writes this one.
pub const ALERTS_SUFFIX: &str = "alerts";

/// The path of the key at fault, and the cause.
type Problem = (Vec<String>, String);

pub fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// A name as Cassandra allows it.
pub fn cql(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// A table's name. One that would be too long ends in a hash of the whole.
pub fn table(prefix: &str, name: &str) -> String {
    let table = format!("{prefix}_{}", cql(name));
    if table.len() <= LONGEST {
        return table;
    }
    format!("{}_{:08x}", &table[..LONGEST - 9], xxhash_rust::xxh3::xxh3_64(table.as_bytes()) as u32)
}

fn problem<T>(path: &[&str], cause: impl Into<String>) -> Result<T, Problem> {
    Err((path.iter().map(|&part| part.to_owned()).collect(), cause.into()))
}

pub fn is_name(name: &str) -> bool {
    (1..=LONGEST).contains(&name.len())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
}

fn check_name(path: &[&str], name: &str) -> Result<(), Problem> {
    if !is_name(name) {
        return problem(path, format!("{name:?} cannot be a name; use 1 to {LONGEST} letters, digits, `_` and `-`"));
    }
    Ok(())
}

/// Gives every table its name and its stream. Schema files are named from `folder`.
pub fn resolve(config: &mut Config, folder: &Path) -> Result<(), Problem> {
    check_name(&["name"], &config.name)?;
    if let Some(keyspace) = config.cassandra.keyspace.as_ref().filter(|name| cql(name) != **name) {
        return problem(&["cassandra", "keyspace"], format!("write the keyspace as {:?}", cql(keyspace)));
    }
    check_name(&["cassandra", "keyspace"], &config.keyspace())?;
    if config.cassandra.username.is_some() != config.cassandra.password.is_some() {
        return problem(&["cassandra"], "set both `username` and `password`, or neither");
    }
    if config.redis.sentinels.is_empty() != config.redis.master.is_none() {
        return problem(&["redis"], "set both `sentinels` and `master`, or neither");
    }
    if config.redis.url.len() > 1 && !config.redis.cluster {
        return problem(&["redis", "url"], "several URLs are the nodes of a cluster; set cluster = true, or keep one");
    }
    for (table, service) in [("registry", &config.registry), ("alertmanager", &config.alertmanager)] {
        service.as_ref().map_or(Ok(()), WebService::check).or_else(|cause| problem(&[table], cause))?;
    }
    if config.streams.is_empty() {
        return problem(&[], "there is no stream; add a table such as [stream.views] with topics = [\"page-views\"]");
    }
    for (name, stream) in &mut config.streams {
        check_name(&["stream", name], name)?;
        stream.name.clone_from(name);
        if let Err((key, cause)) =
            stream.check(&config.name).and_then(|()| stream.load_schema(folder, config.registry.is_some()))
        {
            return problem(&["stream", name, key], cause);
        }
    }

    let streams = &config.streams;
    let mut taken = HashMap::new();
    let mut link = |table: &'static str, name: &str, stream: &mut String| {
        check_name(&[table, name], name)?;
        if let Some(other) = taken.insert((table, cql(name)), name.to_owned()) {
            return problem(&[table, name], format!("a store could not tell this name from `{other}`; rename one"));
        }
        if stream.is_empty() && streams.len() == 1 {
            stream.clone_from(&streams[0].name);
        }
        if !streams.contains_key(stream) {
            return problem(&[table, name, "stream"], format!("set `stream` to one of {}", list(streams.keys())));
        }
        Ok(name.to_owned())
    };
    for (name, window) in &mut config.windows {
        window.name = link("window", name, &mut window.stream)?;
        window
            .check_formulas()
            .or_else(|(value, cause)| problem(&["window", name, "values", value, "formula"], cause))?;
    }
    for (name, series) in &mut config.series {
        series.name = link("series", name, &mut series.stream)?;
        if let Err((key, cause)) = series.check(&streams[&series.stream]) {
            return problem(&["series", name, key], cause);
        }
    }
    if let Some(stream) = config.streams.values().find(|stream| config.backfills_of(stream) > MAX_BACKFILLS) {
        let cause = format!(
            "at most {MAX_BACKFILLS} of a stream's tables can have `backfill`; remove it where it has finished"
        );
        return problem(&["stream", &stream.name], cause);
    }
    let mut roots: Vec<(String, &str)> = Vec::new();
    for (name, analyzer) in &mut config.analyzers {
        analyzer.name = link("analyzer", name, &mut analyzer.stream)?;
        if analyzer.prefix.is_empty() {
            let prefix = format!("{}:{name}", config.name);
            analyzer.prefix = if config.redis.cluster { format!("{{{prefix}}}") } else { prefix };
        }
        let root = analyzer.root();
        if let Some((_, other)) = roots.iter().find(|(taken, _)| taken.starts_with(&root) || root.starts_with(taken)) {
            let cause = format!("its Redis keys could collide with those of the analyzer `{other}`; change a `prefix`");
            return problem(&["analyzer", name, "prefix"], cause);
        }
        roots.push((root, name));
    }
    link_alerts(config)
}

/// Gives each window its alerts.
fn link_alerts(Config { name, streams, alerts, windows, .. }: &mut Config) -> Result<(), Problem> {
    let topic = format!("{name}.{ALERTS_SUFFIX}");
    if let Some(stream) = streams.values().find(|stream| !alerts.is_empty() && stream.topics.contains(&topic)) {
        return problem(
            &["stream", &stream.name, "topics"],
            format!("alerts are written to {topic:?}; choose another `name`"),
        );
    }
    for (name, alert) in alerts {
        check_name(&["alert", name], name)?;
        if alert.window.is_empty() && windows.len() == 1 {
            alert.window.clone_from(&windows[0].name);
        }
        let known = if windows.is_empty() {
            "a window, which you must add".into()
        } else {
            format!("one of {}", list(windows.keys()))
        };
        let Some(window) = windows.get_mut(&alert.window) else {
            return problem(&["alert", name, "window"], format!("set `window` to {known}"));
        };
        alert.check(window).or_else(|cause| problem(&["alert", name, "when"], cause))?;
        window.alerts.push((name.clone(), alert.when.clone()));
    }
    if windows.values().filter(|window| !window.alerts.is_empty()).count() > MAX_WINDOWS_WITH_ALERTS {
        let cause =
            format!("at most {MAX_WINDOWS_WITH_ALERTS} windows can have alerts; move some to another deployment");
        return problem(&["alert"], cause);
    }
    Ok(())
}
