//! How a record names its schema in a registry: by an id in front of it, or in a header.

use uuid::Uuid;

pub const VALUE_HEADER: &str = "__value_schema_id";
pub const KEY_HEADER: &str = "__key_schema_id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SchemaId {
    Number(i32),
    Guid(Uuid),
}

/// A record that names its schema.
pub struct Framed<'a> {
    pub id: SchemaId,
    pub body: &'a [u8],
    /// Protobuf's message indexes follow the id, so they are here if that was in a header, and otherwise open the body.
    pub rest_of_header: Option<&'a [u8]>,
}

impl SchemaId {
    #[inline]
    fn split(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(i32::from_be_bytes(*id)), rest)),
            (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(Uuid::from_bytes(*id)), rest)),
            _ => None,
        }
    }

    pub fn prefix(self) -> Vec<u8> {
        match self {
            SchemaId::Number(id) => [&[0], &id.to_be_bytes()[..]].concat(),
            SchemaId::Guid(id) => [&[1], &id.as_bytes()[..]].concat(),
        }
    }
}

impl std::fmt::Display for SchemaId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            SchemaId::Number(id) => id.fmt(f),
            SchemaId::Guid(id) => id.fmt(f),
        }
    }
}

impl<'a> Framed<'a> {
    #[inline]
    pub fn by_prefix(record: &'a [u8]) -> Option<Framed<'a>> {
        SchemaId::split(record).map(|(id, body)| Framed { id, body, rest_of_header: None })
    }

    #[inline]
    pub fn by_header(header: &'a [u8], record: &'a [u8]) -> Option<Framed<'a>> {
        SchemaId::split(header).map(|(id, rest)| Framed { id, body: record, rest_of_header: Some(rest) })
    }
}
