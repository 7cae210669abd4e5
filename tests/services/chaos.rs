//! Three workers, every kind of window and analyzer, and random faults. `ops/chaos` runs the long form.

use std::time::Duration;

use crate::harness::*;
use crate::judge::Job;
use crate::proxy::{Mode, Proxy};

/// State moves to disk and back all the time.
const TIGHT_LIMITS: &str = "\n[worker]\nconsumers = 1\nstate_budget = '64KiB'\n";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn nothing_is_lost_and_nothing_counts_twice() {
    run(false);
}

#[test]
fn copies_count_once_and_added_tables_get_their_past() {
    run(true);
}

/// With `has_past`, the stream has `start` and `dedupe`, and gains backfilled tables and more publishers a third of the way in.
fn run(has_past: bool) {
    let (events, faults, seed) =
        (setting("CHAOS_EVENTS", 20_000), setting("CHAOS_FAULTS", 10), setting("CHAOS_SEED", 1));
    let nodes = setting("STACK_NODES", 1);
    let (job, random) = (Job::new(events as usize, 6, seed), &mut fastrand::Rng::with_seed(seed));
    let job = if has_past { job.with_copies(6, random).starting("-1d") } else { job };
    let tables = (if has_past { job.first_tables() } else { job.tables() }) + TIGHT_LIMITS;
    let (mut deployment, redis) = (Deployment::alone(6, &tables), OwnRedis::start());
    // At this size, busy buckets split all the time.
    deployment.partition_size = Some(512 << 10);
    if has_past {
        deployment
            .send_stamped(now() - 2 * 86_400_000, job.events[..100].iter().map(|one| (one.partition, one.json())));
    }
    let stores = [Proxy::to(port("CASSANDRA")), Proxy::to(redis.port)];
    // With several nodes the driver would find its way around the proxy.
    (deployment.cassandra_port, deployment.redis_port) =
        (if nodes == 1 { stores[0].port } else { port("CASSANDRA") }, stores[1].port);
    deployment.catch_up();
    let mut workers: Vec<_> = (0..3).map(|_| deployment.start()).collect();

    let restart = |service: &str, random: &mut fastrand::Rng| {
        let name = if nodes == 1 { service.to_owned() } else { format!("{service}-{}", random.u64(2..=nodes)) };
        stack(&["kill", &name], &[]);
        name
    };
    let (mut kinds, mut sent) = (Vec::new(), 0);
    for (events, round) in job.events.chunks(job.events.len().div_ceil(faults as usize)).zip(0u64..) {
        if has_past && let Some(worker @ 0..3) = round.checked_sub(faults / 3) {
            deployment.tables = job.backfilled_tables() + TIGHT_LIMITS + "publishers = 12";
            std::mem::replace(&mut workers[worker as usize], deployment.start()).stop();
        }
        // Each kind comes once before any comes again.
        if kinds.is_empty() {
            kinds.extend(0..10);
            random.shuffle(&mut kinds);
        }
        let (kind, victim, store) = (kinds.pop().unwrap(), random.usize(0..3), random.choice(&stores).unwrap());
        let (before, during) = events.split_at(events.len() / 2);
        let trickle =
            |events: &[_]| events.chunks(events.len().div_ceil(20)).for_each(|part| deployment.send_events(part));
        let linger =
            |most_ms, random: &mut fastrand::Rng| std::thread::sleep(Duration::from_millis(random.u64(0..most_ms)));
        // The fault must meet workers that are at work.
        trickle(&before[..before.len() / 2]);
        until("the workers are under way", || deployment.read() > sent);
        trickle(&before[before.len() / 2..]);
        sent += events.len();
        println!("fault {kind} at {sent} events");
        match kind {
            0 | 1 => workers[victim] = deployment.start(),
            2 => std::mem::replace(&mut workers[victim], deployment.start()).stop(),
            3 => {
                workers[victim].signal("STOP");
                trickle(during);
                linger(12_000, random);
                workers[victim].signal("CONT");
                continue;
            }
            4 => stores.iter().for_each(Proxy::cut),
            5 => {
                store.set(random.choice([Mode::Down, Mode::Stall]).unwrap());
                trickle(during);
                linger(7000, random);
                store.set(Mode::Pass);
                continue;
            }
            6 => {
                stores[1].set(Mode::SwallowReplyTo("/p:"));
                redis.run::<()>(&["SAVE"]);
            }
            7 => [random.choice(["kill", "wipe"]).unwrap(), "up"].into_iter().for_each(|verb| redis.control(verb)),
            _ => {
                let name = restart(if kind == 8 { "kafka" } else { "cassandra" }, random);
                std::thread::scope(|scope| {
                    scope.spawn(|| stack(&["up", &name], &[]));
                    trickle(during);
                });
                continue;
            }
        }
        trickle(during);
    }
    stores.iter().for_each(|store| store.set(Mode::Pass));
    deployment.await_read(job.events.len());
    for mut worker in workers {
        assert!(worker.is_running(), "{}", worker.log());
        worker.stop();
    }
    deployment.catch_up();
    job.judge(&deployment);
}
