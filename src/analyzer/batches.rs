//! Reads very many Redis keys in few round trips, each of which is short.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use redis::{Cmd, FromRedisValue};

use crate::Result;
use crate::redis::Redis;

/// Redis answers one batch while the replies to the other are used.
const BATCHES_AT_ONCE: usize = 2;
const READS_AT_ONCE: usize = 64;

/// The replies come in the order of the requests.
pub type Replies<'a, T> = BoxStream<'a, Result<T>>;

/// Gets the value of each key that exists, with `size` keys to an `MGET`.
pub fn values<'a, T: FromRedisValue + Send + 'a>(
    redis: &'a Redis,
    names: impl Iterator<Item = String> + Send + 'a,
    size: usize,
) -> Replies<'a, Option<T>> {
    in_batches(names, size, move |names| async move { redis.command(redis::cmd("MGET").arg(names)).await })
}

/// Runs the commands, with `size` of them to a pipeline.
pub fn pipelined<'a, T: FromRedisValue + Send + 'a>(
    redis: &'a Redis,
    commands: impl Iterator<Item = Cmd> + Send + 'a,
    size: usize,
) -> Replies<'a, T> {
    in_batches(commands, size, move |commands| async move {
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command);
        }
        redis.pipeline(&pipeline).await
    })
}

/// This is for reads whose next request depends on the last reply, so that they cannot be batched.
pub fn side_by_side<'a, T: Send + 'a>(reads: Vec<impl Future<Output = Result<T>> + Send + 'a>) -> Replies<'a, T> {
    stream::iter(reads).buffered(READS_AT_ONCE).boxed()
}

fn in_batches<'a, Request: Send + 'a, T: Send + 'a, Reply: Future<Output = Result<Vec<T>>> + Send + 'a>(
    requests: impl Iterator<Item = Request> + Send + 'a,
    size: usize,
    send: impl FnMut(Vec<Request>) -> Reply + Send + 'a,
) -> Replies<'a, T> {
    let batches = stream::iter(requests).chunks(size).map(send).buffered(BATCHES_AT_ONCE);
    batches.map_ok(|replies| stream::iter(replies).map(Ok)).try_flatten().boxed()
}
