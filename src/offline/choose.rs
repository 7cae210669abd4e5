//! Which field to propose for each setting. Where the sample does not settle one, it is left open with the reason.

use std::cmp::Reverse;

use super::sample::{EventSample, Seen};

/// A field's path, or why none is proposed.
pub type Choice = Result<String, String>;

const TIME_WORDS: &[&str] = &["ts", "time", "timestamp", "datetime", "dt", "date", "at", "when", "created", "epoch"];
const UNIT_WORDS: &[&str] = &["t", "unix", "sec", "secs", "seconds", "ms", "millis", "us", "micros", "ns", "nanos"];
const EVENT_WORDS: &[&str] = &["event", "occurred", "happened"];
/// These times are about something that the event mentions.
const OTHER_TIME_WORDS: &[&str] = &[
    "expires",
    "expiry",
    "expiration",
    "due",
    "deadline",
    "until",
    "scheduled",
    "birth",
    "born",
    "dob",
    "boot",
    "signup",
    "registered",
    "joined",
    "before",
];
const ARRIVAL_WORDS: &[&str] =
    &["received", "ingest", "ingested", "ingestion", "processed", "arrival", "arrived", "loaded", "observed", "server"];
const ID_WORDS: &[&str] = &["id", "ids", "uuid", "guid", "no", "nr", "code", "key"];
const QUANTITY_WORDS: &[&str] = &["amount", "revenue", "bytes", "price", "cost", "quantity", "qty", "total", "size"];
const GROUP_WORDS: &[&str] = &["page", "path", "endpoint", "url", "device", "type"];
/// In a smaller sample, a user's or an order's id may be unique by chance.
const MIN_EVENTS_FOR_A_PLAIN_ID: usize = 1000;

/// `source.txId` has the words source, tx and id.
fn words(path: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in " ".chars().chain(path.chars()).zip(path.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

fn has_word(path: &str, among: &[&str]) -> bool {
    words(path).iter().any(|word| among.contains(&word.as_str()))
}

/// The last part of a path.
fn name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

impl Seen {
    /// Whether its times move on through the sample, as those of a process's start do not.
    fn moves(&self) -> bool {
        let median = |times: &[_]| {
            let mut times = times.to_vec();
            times.sort_unstable();
            times.get(times.len() / 2).copied()
        };
        let (third, count) = (self.times.len().div_ceil(3), self.times.len());
        let changes = self.times.windows(2).filter(|pair| pair[0] != pair[1]).count();
        // A few values that keep coming back belong to a few producers.
        let keeps_returning = self.distinct.len() * 10 < changes || self.distinct.len() * 3 <= changes.min(20);
        median(&self.times[..third]) != median(&self.times[count - third..]) && !keeps_returning
    }
}

impl EventSample {
    fn fitting(&self, fits: impl Fn(&str, &Seen) -> bool) -> impl Iterator<Item = (&String, &Seen)> {
        self.fields.iter().filter(move |(path, seen)| fits(path, seen))
    }

    pub fn time(&self) -> Choice {
        // Many an id is in the range of epoch times, so a number needs a telling name.
        let is_time = |path: &str, seen: &Seen| {
            let is_named = [TIME_WORDS, UNIT_WORDS, &EVENT_WORDS[1..]].iter().any(|words| has_word(name(path), words));
            self.mostly(seen.times.len()) && (seen.numbers.is_empty() || is_named)
        };
        let moving = || self.fitting(is_time).filter(|(path, seen)| seen.moves() && !has_word(path, OTHER_TIME_WORDS));
        let finest = moving().map(|(_, seen)| seen.distinct.len()).max().unwrap_or(0);
        let best = moving().min_by_key(|(path, seen)| {
            let is_coarse = seen.distinct.len() * 10 < finest;
            let is_plain = words(path).iter().all(|word| TIME_WORDS.contains(&word.as_str()) || word.len() <= 2);
            let tells = has_word(path, EVENT_WORDS);
            (is_coarse, has_word(path, ARRIVAL_WORDS), !tells, !is_plain, Reverse(seen.distinct.len()))
        });
        best.map(|(path, _)| path.clone()).ok_or_else(|| match self.fitting(is_time).next() {
            Some((path, _)) => format!("`{path}` holds a time, but the sample does not show that it is the event's"),
            None => "no field holds a time in nine events of ten; another spelling needs `time_format`".into(),
        })
    }

    pub fn id(&self) -> Choice {
        let is_change_feed = self.fields.contains_key("op") || self.fields.contains_key("payload.op");
        let is_unique =
            |path: &str, seen: &Seen| seen.distinct.len() == self.events && has_word(name(path), &ID_WORDS[..4]);
        let names_the_event = |path: &str| match &words(path).iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [.., "event" | "insert", _] => true,
            [_] | ["meta" | "metadata", _] => self.events >= MIN_EVENTS_FOR_A_PLAIN_ID,
            _ => false,
        };
        match self.fitting(is_unique).find(|(path, _)| names_the_event(path) && !is_change_feed) {
            Some((path, _)) => Ok(path.clone()),
            None => Err(match self.fitting(is_unique).next() {
                Some((path, _)) => format!(
                    "`{path}` is unique in the sample, which may be chance; events that share an id and a time share a row"
                ),
                None => "no id is unique in the sample".into(),
            }),
        }
    }

    pub fn key(&self) -> Choice {
        let is_group = |_: &str, seen: &Seen| {
            self.mostly(seen.texts)
                && seen.times.is_empty()
                && (2..=self.events.div_ceil(2)).contains(&seen.distinct.len())
        };
        let named =
            GROUP_WORDS.iter().find_map(|word| self.fitting(is_group).find(|(path, _)| has_word(path, &[word])));
        let found = named.or_else(|| self.fitting(is_group).next());
        found.map(|(path, _)| path.clone()).ok_or("no text field repeats a few values".into())
    }

    pub fn amount(&self) -> Choice {
        let is_amount = |path: &str, seen: &Seen| {
            let is_running_total = seen.distinct.len() > 10 && seen.numbers.is_sorted();
            self.mostly(seen.numbers.len())
                && !has_word(name(path), ID_WORDS)
                && !has_word(name(path), TIME_WORDS)
                && !is_running_total
        };
        let named = |word| self.fitting(is_amount).find(|(path, _)| has_word(name(path), &[word]));
        let found = QUANTITY_WORDS.iter().copied().find_map(named);
        found.map(|(path, _)| path.clone()).ok_or("no number is named like a quantity".into())
    }
}
