//! Topic ids, which the `rdkafka` crate does not wrap.

use std::ffi::{CStr, CString};

use rdkafka::bindings as c;
use rdkafka::client::NativeClient;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};

use super::TopicFacts;
use super::client::REQUEST_TIMEOUT;

/// `None` for a topic that does not exist.
pub fn describe(client: &NativeClient, names: &[String]) -> Result<Vec<Option<TopicFacts>>, String> {
    let owned: Vec<CString> =
        names.iter().map(|name| CString::new(name.as_str()).expect("a checked topic name")).collect();
    let mut pointers: Vec<_> = owned.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: every object is made here and destroyed once, after its last use. The request always ends in one event.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.ptr());
        let topics = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options = c::rd_kafka_AdminOptions_new(client.ptr(), RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let mut unused = [0; 256];
        c::rd_kafka_AdminOptions_set_request_timeout(
            options,
            REQUEST_TIMEOUT.as_millis() as i32,
            unused.as_mut_ptr(),
            unused.len(),
        );
        c::rd_kafka_DescribeTopics(client.ptr(), topics, options, queue);
        let event = c::rd_kafka_queue_poll(queue, -1);
        let found = read(event);
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_TopicCollection_destroy(topics);
        c::rd_kafka_queue_destroy(queue);
        found.map(|found| names.iter().map(|name| found.iter().find(|topic| topic.name == *name).cloned()).collect())
    }
}

/// `event` must be the result of a DescribeTopics request.
unsafe fn read(event: *mut c::rd_kafka_event_t) -> Result<Vec<TopicFacts>, String> {
    // SAFETY: all pointers come from the event, which outlives this call, and are used within their stated counts.
    unsafe {
        let text = |pointer| CStr::from_ptr(pointer).to_string_lossy().into_owned();
        if c::rd_kafka_event_error(event) != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(text(c::rd_kafka_event_error_string(event)));
        }
        let (mut count, mut found) = (0, Vec::new());
        let topics =
            c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event), &mut count);
        for topic in (0..count).map(|index| *topics.add(index)) {
            let (name, error) =
                (text(c::rd_kafka_TopicDescription_name(topic)), c::rd_kafka_TopicDescription_error(topic));
            match c::rd_kafka_error_code(error) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {}
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                _ => return Err(format!("topic {name}: {}", text(c::rd_kafka_error_string(error)))),
            }
            let (mut partitions, mut replicas) = (0, 0);
            let first = c::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            if partitions > 0 {
                c::rd_kafka_TopicPartitionInfo_replicas(*first, &mut replicas);
            }
            let id = text(c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(topic)));
            found.push(TopicFacts { name, id, partitions: partitions as u32, replicas });
        }
        Ok(found)
    }
}
