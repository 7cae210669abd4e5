//! Histories in which one message causes many batches of results.

use super::*;
use crate::format::PublishState;
use crate::naive::Shape;

/// The commits that stand in the middle of a message.
fn unfinished(world: &World) -> Vec<String> {
    let commits = world
        .kafka
        .commits("sim.publish")
        .filter(|(partition, commit)| Committed::<PublishState>::decode(partition, commit).unwrap().state.results > 0);
    commits.map(|(_, commit)| commit.metadata.clone()).collect()
}

#[test]
fn a_worker_that_is_replaced_in_the_middle_of_each_message_loses_and_repeats_nothing() {
    // The window is then the second in each message.
    let other = "window.other = { stream = 's', tumbling = '100ms' }";
    for (seed, more, before) in [(1, "", other), (2, "corrections = 'retract'", ""), (3, "early = '1ms'", "")] {
        in_simulated_time(async {
            let (random, shape) = (&mut Rng::with_seed(seed), Shape::Hopping { size: 200, every: 10 });
            let window = Window { more, ..Window::new("wide", shape, 100) };
            let traffic = Traffic { count: 30, partitions: PARTITIONS, pages: 2, start: 0, spacing: 10, disorder: 120 };
            let (config, events, world) = (config_with(&window, "", before), traffic.events(random), calm_world());
            let lock = || world.lock().unwrap();
            let (mut worker, mut seen, mut replaced) = (Worker::start(&world, &config), Vec::new(), 0);
            for burst in events.chunks(12) {
                for event in burst {
                    lock().produce(event.partition, event.json().to_string());
                    if event.id % DEAD_EVERY == 0 {
                        lock().produce(event.partition, format!("broken {}", event.id));
                    }
                }
                for _ in 0..100_000 {
                    sleep(Duration::from_millis(20)).await;
                    let places = unfinished(&lock());
                    if !places.is_empty() && places != std::mem::replace(&mut seen, places.clone()) && random.bool() {
                        let old = std::mem::replace(&mut worker, Worker::start(&world, &config));
                        if random.bool() {
                            old.crash()
                        } else {
                            old.services.stop.cancel()
                        }
                        replaced += 1;
                    } else if lock().is_settled() {
                        break;
                    }
                }
            }
            worker.crash();
            judge(&lock(), &window, &events, &vec![1; events.len()])
                .unwrap_or_else(|error| panic!("{more:?}: {error}"));
            assert!(replaced > 5, "only {replaced} commits fell in the middle of a message");
        })
    }
}
