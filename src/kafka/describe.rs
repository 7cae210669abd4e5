//! Topic ids, which the `rdkafka` crate does not wrap, and topic settings, which it cannot change one by one.

use std::ffi::{CStr, CString, c_char};

use rdkafka::bindings as c;
use rdkafka::client::NativeClient;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::{RDKafkaAdminOp, RDKafkaResourceType};

use super::client::REQUEST_TIMEOUT;
use crate::position::TopicMetadata;

fn c_name(topic: &str) -> CString {
    CString::new(topic).expect("a checked topic name")
}

/// The facts of each topic, in the order of `names`.
pub fn describe(client: &NativeClient, names: &[String]) -> KafkaResult<Vec<Result<TopicMetadata, Code>>> {
    let owned: Vec<CString> = names.iter().map(|name| c_name(name)).collect();
    let mut pointers: Vec<_> = owned.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the collection is destroyed once, after its last use, and the event is the result of this request.
    let found = unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let found = request(
            client,
            RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            |options, queue| c::rd_kafka_DescribeTopics(client.ptr(), topics, options, queue),
            |event| read_topics(event),
        );
        c::rd_kafka_TopicCollection_destroy(topics);
        found?
    };
    let named = |name: &String| found.iter().find(|(other, _)| other == name).map(|(_, topic)| topic.clone());
    Ok(names.iter().map(|name| named(name).unwrap_or(Err(Code::UnknownTopicOrPartition))).collect())
}

/// The value is `None` if the broker has no such setting.
pub fn setting(client: &NativeClient, topic: &str, name: &str) -> KafkaResult<Result<Option<String>, Code>> {
    // SAFETY: the resource is destroyed once, after its last use, and the event is the result of this request.
    unsafe {
        let mut resource =
            c::rd_kafka_ConfigResource_new(RDKafkaResourceType::RD_KAFKA_RESOURCE_TOPIC, c_name(topic).as_ptr());
        let found = request(
            client,
            RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
            |options, queue| c::rd_kafka_DescribeConfigs(client.ptr(), &mut resource, 1, options, queue),
            |event| read_setting(event, name),
        );
        c::rd_kafka_ConfigResource_destroy(resource);
        found
    }
}

/// Leaves the topic's other settings as they are.
pub fn change_settings(client: &NativeClient, topic: &str, settings: &[(&str, String)]) -> KafkaResult<Code> {
    // SAFETY: the resource is destroyed once, after its last use, and the event is the result of this request. Adding a
    // setting copies it, and fails only without a name or a value.
    unsafe {
        let mut resource =
            c::rd_kafka_ConfigResource_new(RDKafkaResourceType::RD_KAFKA_RESOURCE_TOPIC, c_name(topic).as_ptr());
        for (name, value) in settings {
            let set = c::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
            c::rd_kafka_ConfigResource_add_incremental_config(
                resource,
                c_name(name).as_ptr(),
                set,
                c_name(value).as_ptr(),
            );
        }
        let outcome = request(
            client,
            RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS,
            |options, queue| c::rd_kafka_IncrementalAlterConfigs(client.ptr(), &mut resource, 1, options, queue),
            |event| {
                let (result, mut count) = (c::rd_kafka_event_IncrementalAlterConfigs_result(event), 0);
                let resources = c::rd_kafka_IncrementalAlterConfigs_result_resources(result, &mut count);
                if count == 0 { Code::Fail } else { c::rd_kafka_ConfigResource_error(*resources).into() }
            },
        );
        c::rd_kafka_ConfigResource_destroy(resource);
        outcome
    }
}

/// `send` must make one request of this kind. `read` gets its result if it succeeded, and must keep no pointer.
unsafe fn request<T>(
    client: &NativeClient,
    kind: RDKafkaAdminOp,
    send: impl FnOnce(*mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    read: impl FnOnce(*mut c::rd_kafka_event_t) -> T,
) -> KafkaResult<T> {
    // SAFETY: every object is made here and destroyed once, after its last use. The request always ends in one event.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.ptr());
        let options = c::rd_kafka_AdminOptions_new(client.ptr(), kind);
        let (timeout, mut unused) = (REQUEST_TIMEOUT.as_millis() as i32, [0; 256]);
        c::rd_kafka_AdminOptions_set_request_timeout(options, timeout, unused.as_mut_ptr(), unused.len());
        send(options, queue);
        let event = c::rd_kafka_queue_poll(queue, -1);
        let answer = match c::rd_kafka_event_error(event).into() {
            Code::NoError => Ok(read(event)),
            code => Err(KafkaError::AdminOp(code)),
        };
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_queue_destroy(queue);
        answer
    }
}

/// `pointer` must lead to a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller promises it.
    unsafe { CStr::from_ptr(pointer).to_string_lossy().into_owned() }
}

/// `event` must be the result of a DescribeTopics request.
unsafe fn read_topics(event: *mut c::rd_kafka_event_t) -> Vec<(String, Result<TopicMetadata, Code>)> {
    // SAFETY: all pointers come from the event, which outlives this call, and are used within their stated counts.
    unsafe {
        let (mut count, mut found) = (0, Vec::new());
        let topics =
            c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event), &mut count);
        for topic in (0..count).map(|index| *topics.add(index)) {
            let name = text(c::rd_kafka_TopicDescription_name(topic));
            let code = c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)).into();
            if code != Code::NoError {
                found.push((name, Err(code)));
                continue;
            }
            let (mut partitions, mut replicas) = (0, 0);
            let first = c::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            if partitions > 0 {
                c::rd_kafka_TopicPartitionInfo_replicas(*first, &mut replicas);
            }
            let id = text(c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(topic)));
            found.push((name.clone(), Ok(TopicMetadata { name, id, partitions: partitions as u32, replicas })));
        }
        found
    }
}

/// `event` must be the result of a DescribeConfigs request.
unsafe fn read_setting(event: *mut c::rd_kafka_event_t, name: &str) -> Result<Option<String>, Code> {
    // SAFETY: all pointers come from the event, which outlives this call, and are used within their stated counts.
    unsafe {
        let mut count = 0;
        let resources =
            c::rd_kafka_DescribeConfigs_result_resources(c::rd_kafka_event_DescribeConfigs_result(event), &mut count);
        if count == 0 {
            return Ok(None);
        }
        let code = c::rd_kafka_ConfigResource_error(*resources).into();
        if code != Code::NoError {
            return Err(code);
        }
        let entries = c::rd_kafka_ConfigResource_configs(*resources, &mut count);
        let mut entries = (0..count).map(|index| *entries.add(index));
        let entry = entries.find(|entry| text(c::rd_kafka_ConfigEntry_name(*entry)) == name);
        let value = entry.map(|entry| c::rd_kafka_ConfigEntry_value(entry)).filter(|value| !value.is_null());
        Ok(value.map(|value| text(value)))
    }
}
