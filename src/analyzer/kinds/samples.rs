//! Reads an exact quantile's samples from a sorted set, in time that is linear however many of them tie.

use crate::Result;
use crate::analyzer::backend::MAX_AT_ONCE;
use crate::redis::Redis;

/// A member begins with its sample's time and value, so that either set tells both.
pub fn sample(member: &str) -> Option<(i64, f64)> {
    let mut parts = member.splitn(3, ':');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

/// The samples that a sorted set scores from `least` to `most`, both inclusive, read a page at a time.
pub async fn scan(
    redis: &Redis,
    name: String,
    (least, most): (f64, f64),
    score: fn(&(i64, f64)) -> f64,
) -> Result<Vec<(i64, f64)>> {
    let first_page = redis::Cmd::zrangebyscore_limit(&name, least, most, 0, MAX_AT_ONCE as isize);
    let mut page: Vec<String> = redis.command(&first_page).await?;
    let (mut samples, mut has_more) = (Vec::new(), page.len() == MAX_AT_ONCE);
    loop {
        samples.extend(page.iter().filter_map(|member| sample(member)).filter(|sample| score(sample) <= most));
        let score_of = |member: &str| sample(member).map_or(f64::NEG_INFINITY, |sample| score(&sample));
        let Some(last) = page.pop().filter(|last| has_more && score_of(last) <= most) else { return Ok(samples) };
        (page, has_more) = page_after(redis, &name, &last, score_of).await?;
    }
}

/// The members that follow `last`, and whether the set may have more.
///
/// It goes by rank, because Redis can only reach a place among equal scores by stepping over all before it. Writes shift
/// the ranks between two commands, so a page counts only if it shows that it begins no later than `last`.
async fn page_after(
    redis: &Redis,
    name: &str,
    last: &str,
    score_of: impl Fn(&str) -> f64,
) -> Result<(Vec<String>, bool)> {
    let last_score = score_of(last);
    let is_read = |member: &String| (score_of(member), member.as_str()) <= (last_score, last);
    let mut rank: usize = match redis.command(&redis::Cmd::zrank(name, last)).await? {
        Some(rank) => rank,
        // A sweep or a reset has removed it, so the search begins where its ties do.
        None => redis.command(&redis::Cmd::zcount(name, "-inf", format!("({last_score}"))).await?,
    };
    let mut step_back = 1;
    loop {
        let mut page: Vec<String> =
            redis.command(&redis::Cmd::zrange(name, rank as isize, (rank + MAX_AT_ONCE - 1) as isize)).await?;
        let (read, has_more) = (page.partition_point(is_read), page.len() == MAX_AT_ONCE);
        if read == 0 && rank > 0 {
            rank = rank.saturating_sub(step_back);
            step_back *= 8;
        } else if read == MAX_AT_ONCE {
            (rank, step_back) = (rank + MAX_AT_ONCE - 1, 1);
        } else {
            page.drain(..read);
            return Ok((page, has_more));
        }
    }
}
