//! When a publisher takes a snapshot, as a timeline of the messages that it reads.

use super::*;
use crate::publish::{OutputPlace, PublishPartition};

#[test]
fn a_snapshot_is_due_once_a_replay_would_read_twice_what_the_last_one_weighs() {
    let mut pipeline = Pipeline::new(config("time_unit = 's'", "[window.w]\ntumbling = '1d'\nkey = 'k'"), 1);
    let mut partition =
        PublishPartition::new(Partition::new("p", 0), "log".into(), OutputPlace::default(), Default::default());
    let mut snapshots = Vec::new();
    for offset in 0..30 {
        // The first message makes the state 6 kB, and each counts as a kibibyte of the log.
        pipeline.send(0, &json!({ "ts": 0, "k": "k".repeat(6000) }));
        let message = pipeline.ingests[0].seal(NOW).message.unwrap();
        partition.begin(Offset(offset), message, 1024).unwrap();
        partition.carry_on(|_: ResultRecord<'_>, _| {});
        partition.seal();
        snapshots
            .extend(partition.snapshot(|_| true).map(|snapshot| (snapshot.offset.0, snapshot.previous.map(|at| at.0))));
    }
    assert_eq!(snapshots, [(4, None), (16, Some(4)), (28, Some(16))]);
}
