//! The judge: random events, and what must come of them, worked out the slow and obvious way.
//! It shares no code with the product.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

/// Events with this page only move the watermarks at the end.
pub const CLOSING_PAGE: &str = "closing";
const MAX_FUTURE: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Event {
    pub partition: usize,
    pub id: usize,
    pub time: i64,
    pub page: Option<String>,
    pub user: String,
    /// In cents. The field `price` has it as a decimal.
    pub amount: Option<i64>,
    /// Whether a missing amount is written as a dash.
    pub has_dash: bool,
    /// Whether another copy of it counts. It then only moves its partition's clock.
    pub is_duplicate: bool,
}

impl Event {
    pub fn json(&self) -> Value {
        let amount = if self.has_dash { json!("-") } else { json!(self.amount) };
        let price = self.amount.map(|cents| cents as f64 / 100.0);
        json!({
            "id": self.id, "ts": self.time, "page": self.page, "user": self.user, "amount": amount, "price": price,
            "parts": Vec::from_iter(self.parts()),
        })
    }

    /// These are the elements of a list that a stream can explode.
    pub fn parts(&self) -> std::ops::Range<usize> {
        0..self.id % 3
    }
}

pub struct Traffic {
    pub count: usize,
    pub partitions: usize,
    pub pages: usize,
    pub start: i64,
    /// The mean time between events.
    pub spacing: i64,
    /// One event in five is behind by up to this.
    pub disorder: i64,
}

impl Traffic {
    pub fn events(&self, random: &mut fastrand::Rng) -> Vec<Event> {
        let mut clock = self.start;
        let event = |id| {
            clock += random.i64(0..=2 * self.spacing);
            let (page, user) = (random.usize(0..self.pages), random.usize(1..40));
            let event = Event {
                partition: random.usize(0..self.partitions),
                id,
                time: clock - if random.u8(0..5) == 0 { random.i64(0..=self.disorder) } else { 0 },
                page: (random.u8(0..20) > 0).then(|| format!("/p:{page}")),
                user: format!("u{}", random.usize(0..user)),
                amount: (random.u8(0..10) > 0).then(|| random.i64(-50..1000)),
                has_dash: false,
                is_duplicate: false,
            };
            Event { has_dash: event.amount.is_none() && id % 2 == 0, ..event }
        };
        let mut events: Vec<Event> = (0..self.count).map(event).collect();
        // Far enough to make every window final. A leap takes two events.
        for index in 0..2 * self.partitions {
            let (partition, id, time) = (index % self.partitions, self.count + index, clock + 600_000);
            events.push(Event {
                partition,
                id,
                time,
                page: Some(CLOSING_PAGE.into()),
                user: "u0".into(),
                amount: None,
                has_dash: false,
                is_duplicate: false,
            });
        }
        events
    }
}

/// Sends one event in so many again, a little later and on any partition. Each copy has a user of its own, so that it shows
/// which of them counted.
pub fn with_copies(events: Vec<Event>, one_in: usize, partitions: usize, random: &mut fastrand::Rng) -> Vec<Event> {
    let (mut all, mut due) = (Vec::new(), Vec::<Event>::new());
    for event in events {
        let is_closing = event.page.as_deref() == Some(CLOSING_PAGE);
        all.extend(due.extract_if(.., |_| is_closing || random.bool()));
        while !is_closing && random.usize(0..one_in) == 0 {
            let (partition, user) = (random.usize(0..partitions), format!("copy{}", random.u32(..)));
            due.push(Event { partition, user, ..event.clone() });
        }
        all.push(event);
    }
    all
}

/// Marks the copies that did not count, given each id's user in some store. Of those on one partition only the first can count.
pub fn mark_duplicates(events: &mut [Event], users: &BTreeMap<usize, String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for event in events {
        event.is_duplicate = users.get(&event.id).ok_or(format!("no copy of {} is stored", event.id))? != &event.user;
        if !seen.insert((event.id, event.partition)) && !event.is_duplicate {
            return Err(format!("a later copy of {} on its partition has counted", event.id));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Tumbling(i64),
    Hopping { size: i64, every: i64 },
    Sliding(i64),
    Session(i64),
}

#[derive(Clone, Debug)]
pub struct Window {
    pub name: String,
    pub shape: Shape,
    pub lateness: i64,
    /// Only events with at least this amount.
    pub least_amount: Option<i64>,
    /// Further lines of configuration, which must not change any final value.
    pub more: &'static str,
    pub fill: i64,
    /// Whether it has only the values that the first release has, and no alert.
    pub is_plain: bool,
}

/// The key as JSON, the start and the end.
pub type Bounds = (String, i64, i64);

impl Window {
    /// One of each kind, with lengths in proportion to `unit`.
    pub fn all_kinds(unit: i64) -> Vec<Window> {
        let hopping = Shape::Hopping { size: 25 * unit, every: 10 * unit };
        vec![
            Window::new("tumbling", Shape::Tumbling(10 * unit), 3 * unit),
            Window { more: "corrections = 'retract'", fill: 25 * unit, ..Window::new("hopping", hopping, 2 * unit) },
            Window { least_amount: Some(900), ..Window::new("sliding", Shape::Sliding(4 * unit), 2 * unit) },
            Window { least_amount: Some(500), ..Window::new("session", Shape::Session(unit), 3 * unit) },
        ]
    }

    pub fn new(name: &str, shape: Shape, lateness: i64) -> Window {
        Window { name: name.into(), shape, lateness, least_amount: None, more: "", fill: 0, is_plain: false }
    }

    /// The window's own table comes last, so that keys can be added to it.
    pub fn toml(&self) -> String {
        let shape = match self.shape {
            Shape::Tumbling(size) => format!("tumbling = '{size}ms'"),
            Shape::Hopping { size, every } => format!("hopping = {{ size = '{size}ms', every = '{every}ms' }}"),
            Shape::Sliding(size) => format!("sliding = '{size}ms'"),
            Shape::Session(gap) => format!("session = '{gap}ms'"),
        };
        let filter = self.least_amount.map(|least| format!("where.amount.gte = {least}")).unwrap_or_default();
        let alert = format!("[alert.{0}]\nwindow = '{0}'\nwhen = 'count % 2 = 1 AND a_share >= 0.5'\n", self.name);
        let newer = format!(
            "fill = '{}ms'
             values.large = {{ count = '*', where = 'amount >= 500' }}
             values.a_share.formula = 'large / count'
             values.open.first = 'price'
             values.close.last = 'user'
             values.spread.stddev = 'amount'
             values.buyers = {{ top = 'user', weight = 'price', k = 2, where.amount.lt = 950 }}\n",
            self.fill
        );
        let (alert, newer) = if self.is_plain { Default::default() } else { (alert, newer) };
        format!(
            "{alert}[window.{}]\n{shape}\n{filter}\nkey = 'page'\nallowed_lateness = '{}ms'\n{}
             values.count = 'count'
             values.sum.sum = 'amount'
             values.revenue.sum = 'price'
             values.min.min = 'amount'
             values.max.max = 'amount'
             values.mean.mean = 'amount'
             values.users.distinct = 'user'
             values.top = {{ top = 'user', k = 2 }}
             values.p90 = {{ quantile = 'amount', q = 0.9 }}\n{newer}",
            self.name, self.lateness, self.more
        )
    }

    /// The final values, and the ids of the events that are too late.
    pub fn expected(&self, events: &[Event], delay: i64) -> (BTreeMap<Bounds, Value>, BTreeSet<usize>) {
        let (mut members, mut too_late) = (BTreeMap::<Bounds, Vec<&Event>>::new(), BTreeSet::new());
        let mut by_key = BTreeMap::<String, Vec<&Event>>::new();
        for (event, watermark) in events.iter().zip(watermarks(events, delay)) {
            if event.is_duplicate || event.page.as_deref() == Some(CLOSING_PAGE) || event.amount < self.least_amount {
                continue;
            }
            let key = json!(event.page).to_string();
            let (size, every) = match self.shape {
                Shape::Tumbling(size) => (size, size),
                Shape::Hopping { size, every } => (size, every),
                Shape::Sliding(_) | Shape::Session(_) => {
                    if watermark.is_some_and(|watermark| event.time < watermark - self.lateness) {
                        too_late.insert(event.id);
                    } else {
                        by_key.entry(key).or_default().push(event);
                    }
                    continue;
                }
            };
            let mut start = event.time - event.time.rem_euclid(every);
            while start + size > event.time {
                if watermark >= Some(start + size + self.lateness) {
                    too_late.insert(event.id);
                } else {
                    members.entry((key.clone(), start, start + size)).or_default().push(event);
                }
                start -= every;
            }
        }
        for (key, mut events) in by_key {
            events.sort_by_key(|event| event.time);
            if let Shape::Session(gap) = self.shape {
                for session in events.chunk_by(|a, b| b.time - a.time < gap) {
                    members.insert(
                        (key.clone(), session[0].time, session[session.len() - 1].time + gap),
                        session.to_vec(),
                    );
                }
            } else if let Shape::Sliding(size) = self.shape {
                for end in events.iter().map(|event| event.time + 1) {
                    let [from, to] = [end - size, end].map(|bound| events.partition_point(|event| event.time < bound));
                    members.insert((key.clone(), end - size, end), events[from..to].to_vec());
                }
            }
        }
        if let Shape::Tumbling(every) | Shape::Hopping { every, .. } = self.shape {
            for (key, start, end) in members.keys().cloned().collect::<Vec<_>>() {
                (1..=self.fill / every).for_each(|step| {
                    _ = members.entry((key.clone(), start + step * every, end + step * every)).or_default()
                });
            }
        }
        let all_values = |events: &[&Event]| {
            let mut all = values(events);
            all.as_object_mut().unwrap().extend(
                newer_values(events).into_iter().filter(|_| !self.is_plain).map(|(name, value)| (name.into(), value)),
            );
            all
        };
        (members.into_iter().map(|(bounds, events)| (bounds, all_values(&events))).collect(), too_late)
    }

    /// Checks that the alerts are exactly those that the result records call for, in their order.
    pub fn judge_alerts(&self, results: &[Value], alerts: &[Value]) -> Result<(), String> {
        let by_bounds = |records: &'_ [Value]| {
            let mut all = BTreeMap::<Bounds, Vec<(Value, Value)>>::new();
            for record in records.iter().filter(|record| record["window"] == self.name.as_str()) {
                all.entry(bounds(record)).or_default().push((record["kind"].clone(), record["values"].clone()));
            }
            all
        };
        let mut expected = BTreeMap::<Bounds, Vec<(Value, Value)>>::new();
        for (bounds, records) in by_bounds(results) {
            let mut stands = false;
            for (place, (kind, values)) in records.iter().enumerate() {
                let [count, large] = ["count", "large"].map(|name| values[name].as_u64().unwrap());
                let holds = match kind.as_str().unwrap() {
                    // A retraction that nothing follows is a session's merge.
                    "retraction" if place + 1 == records.len() => false,
                    "retraction" | "early" => continue,
                    _ => count % 2 == 1 && 2 * large >= count,
                };
                if std::mem::replace(&mut stands, holds) != holds {
                    let kind = json!(if holds { "raised" } else { "withdrawn" });
                    expected.entry(bounds.clone()).or_default().push((kind, values.clone()));
                }
            }
        }
        same("alerts", &by_bounds(alerts), &expected)
    }

    /// Checks a deployment's result records and too-late records, which may be of other windows too.
    pub fn judge(&self, events: &[Event], delay: i64, results: &[Value], late: &[Value]) -> Result<(), String> {
        let (expected, too_late) = self.expected(events, delay);
        let is_own = |record: &&Value| record["window"] == self.name.as_str() && record["key"] != CLOSING_PAGE;
        let folded = fold(results.iter().filter(is_own), self.lateness == 0)?;
        if let Some((bounds, record)) = folded.iter().find(|(_, record)| record["kind"] != "final") {
            return Err(format!("{}: {bounds:?} is not final: {record}", self.name));
        }
        same(
            &self.name,
            &folded.into_iter().map(|(bounds, record)| (bounds, record["values"].clone())).collect(),
            &expected,
        )?;

        let (events, revisions): (Vec<_>, Vec<_>) =
            late.iter().filter(is_own).partition(|record| record["kind"] == "too_late");
        let mut ids: Vec<_> = events.iter().map(|record| record["event"]["id"].as_u64().unwrap() as usize).collect();
        ids.sort_unstable();
        if !ids.iter().eq(&too_late) {
            return Err(format!("{}: {} too-late records for {} such events", self.name, ids.len(), too_late.len()));
        }
        let sorted = |mut texts: Vec<String>| {
            texts.sort_unstable();
            texts
        };
        let revised = results
            .iter()
            .filter(is_own)
            .filter(|record| record["kind"] == "correction" || record["kind"] == "retraction");
        if sorted(revisions.iter().map(ToString::to_string).collect())
            != sorted(revised.map(ToString::to_string).collect())
        {
            return Err(format!("{}: the late topic and the results topic disagree on corrections", self.name));
        }
        Ok(())
    }
}

/// Names the first difference.
pub fn same<K: Ord + std::fmt::Debug, V: PartialEq + std::fmt::Debug>(
    what: &str,
    found: &BTreeMap<K, V>,
    expected: &BTreeMap<K, V>,
) -> Result<(), String> {
    match found.keys().chain(expected.keys()).find(|key| found.get(key) != expected.get(key)) {
        Some(key) => Err(format!("{what}: {key:?} is {:?}, not {:?}", found.get(key), expected.get(key))),
        None => Ok(()),
    }
}

/// The watermark that each event meets in its partition.
fn watermarks(events: &[Event], delay: i64) -> Vec<Option<i64>> {
    let mut partitions = BTreeMap::<usize, (Option<i64>, Option<i64>)>::new();
    let watermark = |event: &Event| {
        let (clock, previous) = partitions.entry(event.partition).or_default();
        let met = clock.map(|clock| clock - delay);
        *clock = (*clock)
            .max(previous.map(|previous| if event.time - previous > MAX_FUTURE { previous } else { event.time }));
        *previous = Some(event.time);
        met
    };
    events.iter().map(watermark).collect()
}

/// The most frequent first, and ties by name.
pub fn ranking<'a>(items: impl Iterator<Item = &'a str>) -> Vec<(&'a str, u64)> {
    let mut counts = BTreeMap::<&str, u64>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut ranking: Vec<_> = counts.into_iter().collect();
    ranking.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    ranking
}

/// The nearest float, which is also what its exact digits are read as.
pub fn quotient(sum: i64, by: i64) -> Value {
    if sum % by == 0 { json!(sum / by) } else { json!(sum as f64 / by as f64) }
}

fn values(events: &[&Event]) -> Value {
    let mut amounts: Vec<i64> = events.iter().filter_map(|event| event.amount).collect();
    amounts.sort_unstable();
    let (count, sum) = (amounts.len() as i64, amounts.iter().copied().reduce(|a, b| a + b));
    let users = ranking(events.iter().map(|event| event.user.as_str()));
    json!({
        "count": events.len(),
        "sum": sum,
        "revenue": sum.map(|cents| quotient(cents, 100)),
        "min": amounts.first(),
        "max": amounts.last(),
        "mean": sum.map(|sum| quotient(sum, count)),
        "users": users.len(),
        "top": users.iter().take(2).map(|(item, count)| json!({ "item": item, "count": count })).collect::<Value>(),
        "p90": amounts.get(amounts.len().saturating_sub(1) * 9 / 10),
    })
}

fn newer_values(events: &[&Event]) -> [(&'static str, Value); 6] {
    let priced: Vec<_> =
        events.iter().filter_map(|event| Some((event.time, event.amount?, event.user.as_str()))).collect();
    let (count, large) = (priced.len() as i64, priced.iter().filter(|(_, amount, _)| *amount >= 500).count() as i64);
    let [sum, squares] = [1, 2].map(|power| priced.iter().map(|(_, amount, _)| amount.pow(power)).sum::<i64>());
    let spread = (count > 1).then(|| ((count * squares - sum * sum) as f64 / (count * (count - 1)) as f64).sqrt());
    let mut spent = BTreeMap::<&str, i64>::new();
    priced
        .iter()
        .filter(|(_, cents, _)| *cents < 950)
        .for_each(|(_, cents, user)| *spent.entry(user).or_default() += cents);
    let mut buyers = Vec::from_iter(spent);
    buyers.sort_by_key(|(_, cents)| -cents);
    [
        ("large", json!(large)),
        ("a_share", json!((!events.is_empty()).then(|| quotient(large, events.len() as i64)))),
        ("open", json!(priced.iter().min().map(|(_, cents, _)| quotient(*cents, 100)))),
        ("close", json!(events.iter().map(|event| (event.time, &event.user)).max().map(|(_, user)| user))),
        (
            "spread",
            json!(spread.map(|spread| if spread.fract() == 0.0 { json!(spread as i64) } else { json!(spread) })),
        ),
        (
            "buyers",
            buyers
                .iter()
                .take(2)
                .map(|(item, cents)| json!({ "item": item, "score": quotient(*cents, 100) }))
                .collect(),
        ),
    ]
}

pub fn millis(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

pub fn bounds(record: &Value) -> Bounds {
    (record["key"].to_string(), millis(&record["start"]), millis(&record["end"]))
}

/// Reads one window's records as a consumer would, and returns the last of each window that is not retracted.
/// It fails on any record that breaks the rules of revisions.
pub fn fold<'a>(
    records: impl Iterator<Item = &'a Value>,
    allows_no_lateness: bool,
) -> Result<BTreeMap<Bounds, &'a Value>, String> {
    let mut last = BTreeMap::<Bounds, &Value>::new();
    for record in records {
        let before = last.insert(bounds(record), record).unwrap_or(&Value::Null);
        let (kind, earlier) = (record["kind"].as_str().unwrap(), before["kind"].as_str().unwrap_or("none"));
        let follows = match kind {
            "early" => ["none", "early"].contains(&earlier),
            "on_time" => ["none", "early"].contains(&earlier) && !allows_no_lateness,
            "correction" => {
                record["previous"] == before["values"] && record["values"] != before["values"] && !allows_no_lateness
            }
            "retraction" => record["values"] == before["values"] && earlier != "retraction",
            _ => {
                ["none", "early"].contains(&earlier)
                    || (record["values"] == before["values"] && earlier != "retraction")
            }
        };
        if !follows
            || earlier == "final"
            || record["revision"] != before["revision"].as_u64().map_or(0, |revision| revision + 1)
        {
            return Err(format!("{record} cannot follow {before}"));
        }
    }
    last.retain(|_, record| record["kind"] != "retraction");
    Ok(last)
}
