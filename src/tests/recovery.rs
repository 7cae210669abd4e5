//! Where ingest starts, for each state in which a crash or a change can leave the services.

use std::ops::Range;

use super::*;
use crate::ingest::{Arrival, complete_without};
use crate::window::Silence;

const COUNTER: &str = "[analyzer.a]\nbucket = '1s'\nwindow = '5s'\nkeep = '10s'";

/// The partition is committed as idle at offset 40, after an event every two seconds.
fn resumed(log: Range<i64>) -> crate::Result<PartitionStart> {
    let mut pipeline = Pipeline::new(config("time_unit = 's'", COUNTER), 1);
    (0..40).for_each(|number| pipeline.send(0, &json!({ "ts": 2 * number })));
    pipeline.ingests[0].settle(NOW);
    pipeline.flush(0);
    PartitionStart::resumed(
        Partition::new("t", 0),
        Offset(log.start)..Offset(log.end),
        pipeline.committed.remove(0),
        NOW,
    )
}

#[test]
fn an_analyzer_skips_to_a_fence_that_is_ahead_and_replays_no_more_than_it_keeps() {
    let analyzer = &config("", COUNTER).analyzers[0];
    for (fence, starts_at, read_from) in
        [(Some(45), 45, 40), (Some(40), 40, 40), (Some(37), 37, 37), (Some(3), 34, 34), (None, 34, 34)]
    {
        let mut start = resumed(0..50).unwrap();
        assert_eq!(start.add_analyzer(analyzer, fence.map(Offset)), Offset(starts_at), "{fence:?}");
        assert_eq!(start.rebuilt(), Offset(read_from)..Offset(40), "{fence:?}");
    }
}

#[test]
fn a_backlog_wakes_an_idle_partition_and_a_log_that_ends_too_soon_is_refused() {
    let silence = |log| resumed(log).map(|start| start.checkpoint.silence).map_err(|error| error.to_string());
    assert_eq!([silence(0..40), silence(0..41)], [Ok(Silence::Idle), Ok(Silence::Active)]);
    assert!(silence(0..39).unwrap_err().contains("Kafka has lost records"));
}

#[test]
fn records_that_were_deleted_unread_are_counted_as_lost_once_that_is_accepted() {
    assert!(resumed(40..50).unwrap().lost().is_empty());
    let mut start = resumed(43..50).unwrap();
    assert_eq!(start.lost(), Offset(40)..Offset(43));
    start.accept_loss(NOW);
    assert_eq!((start.committed, start.checkpoint.ledger.lost, start.lost().is_empty()), (Offset(43), 3, true));
}

#[test]
fn only_a_partition_that_was_there_from_the_first_honours_start_latest() {
    let fresh = |arrival| {
        let stream = &config("start = 'latest'", "").streams[0];
        let start = PartitionStart::fresh(Partition::new("t", 0), Offset(5)..Offset(9), stream, arrival);
        (start.committed, start.checkpoint.watermark)
    };
    assert_eq!(fresh(Arrival::WithDeployment { start: None }), (Offset(9), None));
    assert_eq!(fresh(Arrival::AddedLater { lowest_watermark: Some(NOW) }), (Offset(5), Some(NOW)));
}

#[test]
fn a_removed_partition_is_missed_only_by_an_analyzer_that_did_not_read_it_to_its_end() {
    let complete_from =
        |fence: Option<i64>| complete_without([((Offset(9), Some(NOW)), fence.map(Offset))].into_iter());
    assert_eq!([Some(9), Some(8), None].map(complete_from), [None, Some(NOW.next()), Some(NOW.next())]);
}
