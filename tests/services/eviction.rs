//! A Redis that evicts keys, or does not say whether it does.

use serde_json::json;

use crate::harness::*;
use crate::proxy::{Mode, Proxy};

const ANALYZERS: &str =
    "[analyzer.hits]\nkey = 'page'\nwindow = '1h'\n[analyzer.views]\nkind = 'pv'\nkey = 'page'\nwindow = '1h'";
const PAGES: usize = 3000;

fn filled() -> (Deployment, OwnRedis) {
    let (mut deployment, redis) = (Deployment::new(1, ANALYZERS), OwnRedis::start());
    deployment.redis_port = redis.port;
    deployment.send_all((0..PAGES).map(|page| json!({ "page": page })));
    deployment.catch_up();
    (deployment, redis)
}

fn evict_some(redis: &OwnRedis) {
    let info = |field| redis.run::<redis::InfoDict>(&["INFO"]).get::<u64>(field).unwrap();
    let limit = (info("used_memory") - 300_000).to_string();
    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", &limit]);
    until("keys are evicted", || info("evicted_keys") > 0);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1gb"]);
}

fn restart_from_dump(redis: &OwnRedis) {
    redis.run::<()>(&["SAVE"]);
    redis.control("kill");
    redis.control("up");
    until("it has loaded", || redis.run::<redis::InfoDict>(&["INFO"]).get("loading") == Some(0));
}

#[track_caller]
fn assert_incomplete_until_rebuilt(deployment: &Deployment) {
    assert!(deployment.refusal(&["query", "analyzer", "hits"]).contains("is incomplete"));
    deployment.catch_up();
    assert_eq!(["hits", "views"].map(|name| deployment.latest(name, &[])), [PAGES; 2].map(|all| Some(json!(all))));
}

#[test]
fn an_eviction_under_a_running_worker_stops_it_and_is_remembered_through_a_restart_of_redis() {
    let (deployment, redis) = filled();
    let mut worker = deployment.start();
    until("it is ready", || get(&format!("{}/readyz", worker.url()), &[]).0 == 200);
    evict_some(&redis);
    assert_eq!(worker.wait().code(), Some(1));
    assert!(worker.log().contains("set maxmemory-policy to noeviction"));
    restart_from_dump(&redis);
    assert_incomplete_until_rebuilt(&deployment);
}

#[test]
fn an_eviction_that_no_worker_saw_is_rebuilt_even_if_it_took_the_index() {
    let (deployment, redis) = filled();
    evict_some(&redis);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    redis.run::<()>(&["DEL", &format!("{}:hits:counter.cells", deployment.name)]);
    assert_incomplete_until_rebuilt(&deployment);
}

#[test]
fn a_redis_that_does_not_say_whether_it_evicts_is_refused() {
    let (mut deployment, redis) = (Deployment::new(1, ANALYZERS), Proxy::to(port("REDIS")));
    deployment.redis_port = redis.port;
    redis.set(Mode::Rewrite(b"\nmaxmemory", b"\nsomething"));
    assert!(deployment.refusal_to_run().contains("leaves maxmemory_policy out of its INFO"));
}

#[test]
fn a_redis_that_was_refused_is_not_trusted_after_it_restarts() {
    let (deployment, redis) = filled();
    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1gb"]);
    assert!(deployment.refusal_to_run().contains("set maxmemory-policy to noeviction"));
    assert_eq!(deployment.latest("hits", &[]), Some(json!(PAGES)));
    evict_some(&redis);
    restart_from_dump(&redis);
    assert_incomplete_until_rebuilt(&deployment);
}
