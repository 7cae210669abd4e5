//! Histories in which items are overwritten by records from the future, and no two workers' clocks agree.

use serde_json::json;

use super::*;
use crate::position::Partition;
use crate::time::Span;

const ITEMS: usize = 12;

async fn overwrite(seed: u64) -> Result<(), String> {
    let random = &mut Rng::with_seed(seed);
    let config = "name = 'sim'
        stream.s = { topics = 'input', time = 'ts', id = 'id', time_unit = 'ms' }
        series.items.bucket = '1h'
        analyzer.views.keep = '1d'
        window.w.tumbling = '1s'";
    let (config, world) = (Arc::new(Config::parse(config).unwrap()), World::shared(random.fork(), None));
    let lock = || world.lock().unwrap();
    let start = |random: &mut Rng| {
        lock().next_clock_error = Span::from_seconds(random.i64(-40..40));
        Worker::start(&world, &config)
    };

    let (mut workers, mut expected) = ([start(random), start(random)], BTreeMap::new());
    for version in 0..3 * ITEMS {
        let id = random.usize(0..ITEMS);
        let item = json!({ "id": id, "ts": 0, "version": version });
        let stamp = lock().now() + Span::from_seconds(random.choice([0, 20, 7200]).unwrap());
        let partition = Partition::new("input", (id % PARTITIONS) as i32);
        lock().kafka.append(partition, Some(item.to_string().into_bytes()), stamp, None);
        expected.insert((0, id.to_string()), item);
        sleep(Duration::from_millis(random.u64(0..300))).await;
        let victim = &mut workers[random.usize(0..2)];
        match random.u8(0..12) {
            0..3 => std::mem::replace(victim, start(random)).crash(),
            3 => victim.link.freeze(Duration::from_millis(random.u64(0..12_000))),
            4 => lock().start_outage("Redis", Duration::from_millis(random.u64(0..8000))),
            5 => sleep(Duration::from_secs(random.u64(0..30))).await,
            _ => {}
        }
        sleep(Duration::from_millis(random.u64(0..2000))).await;
    }

    lock().is_calm = true;
    for _ in (0..120).take_while(|_| !lock().is_settled()) {
        sleep(Duration::from_secs(1)).await;
    }
    workers.into_iter().for_each(Worker::crash);
    assert!(lock().is_settled() && lock().violations.is_empty(), "seed {seed}");
    naive::same("items", &lock().cassandra.rows("series_items"), &expected)
}

#[test]
fn the_last_version_of_every_item_stays() {
    let outcomes = (0..40).map(|seed| (seed, in_simulated_time(overwrite(seed))));
    assert_eq!(outcomes.filter(|(_, outcome)| outcome.is_err()).collect::<Vec<_>>(), []);
}
