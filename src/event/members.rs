//! Finds where each member of a JSON object is.

use std::ops::Range;

use jiter::{Jiter, JiterResult};

pub struct Member {
    pub name: String,
    /// The member starts with the quote before its name.
    pub start: usize,
    pub value: Range<usize>,
}

impl Member {
    pub fn path(&self, prefix: &str) -> String {
        if prefix.is_empty() { self.name.clone() } else { [prefix, ".", &self.name].concat() }
    }
}

pub fn members(object: &str) -> JiterResult<Vec<Member>> {
    let (mut json, mut members) = (Jiter::new(object.as_bytes()).with_allow_inf_nan(), Vec::<Member>::new());
    let mut next = json.next_object()?.map(str::to_owned);
    while let Some(name) = next {
        let after_last = members.last().map_or(0, |last| last.value.end);
        let (first, from) = (json.peek()?, json.current_index());
        json.known_skip(first)?;
        let start = after_last + object[after_last..].find('"').expect("a name has quotes");
        members.push(Member { name, start, value: from..json.current_index() });
        next = json.next_key()?.map(str::to_owned);
    }
    json.finish().map(|()| members)
}

pub fn is_valid(text: &str) -> bool {
    let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    json.next_skip().and_then(|()| json.finish()).is_ok()
}
