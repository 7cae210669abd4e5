//! From `.proto` text, or a descriptor, to the tables that the decoder walks.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use prost::encoding::WireType;
use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind as Described, MessageDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use super::{Declared, Field, Kind, Label, Message, Protobuf, WellKnown, builtin};
use crate::schema::output::quoted;

/// No import can have this name.
const REGISTERED_NAME: &str = "(schema)";

/// Gives the text of a file by its import name.
struct Sources<F>(F);

impl<F: Fn(&str) -> Option<String>> FileResolver for Sources<F> {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = (self.0)(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        // Some clients register a descriptor in base64, which no `.proto` text is.
        let Ok(bytes) = base64::engine::general_purpose::STANDARD.decode(text.trim()) else {
            return File::from_source(name, &text);
        };
        let file = File::decode_file_descriptor_proto(&bytes[..]).map_err(protox::Error::new)?;
        let mut descriptor = file.file_descriptor_proto().clone();
        descriptor.name = Some(name.to_owned());
        Ok(File::from_file_descriptor_proto(descriptor))
    }
}

impl Protobuf {
    pub fn registered(text: &str, references: &[(String, String)]) -> Result<Protobuf, String> {
        let mut texts: HashMap<_, _> = references.iter().cloned().collect();
        texts.insert(REGISTERED_NAME.into(), text.into());
        Protobuf::compile(REGISTERED_NAME, move |name| texts.get(name).cloned())
    }

    /// Imports are named from some folder above the file, so each of those is tried.
    pub fn of_file(path: &Path, text: String, read: fn(&Path) -> std::io::Result<String>) -> Result<Protobuf, String> {
        let path = std::path::absolute(path).map_err(|cause| cause.to_string())?;
        let own = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Protobuf::compile(&own.clone(), move |name| match name == own {
            true => Some(text.clone()),
            false => path.ancestors().skip(1).find_map(|folder| read(&folder.join(name)).ok()),
        })
    }

    fn compile(name: &str, source: impl Fn(&str) -> Option<String> + 'static) -> Result<Protobuf, String> {
        let mut resolver = ChainFileResolver::new();
        resolver.add(GoogleFileResolver::new());
        resolver.add(Sources(move |name: &str| source(name).or_else(|| builtin::source(name))));
        let mut compiler = protox::Compiler::with_file_resolver(resolver);
        // Only the debug form has the line and the column.
        compiler.open_file(name).map_err(|error| format!("{error:?}"))?;
        let file = compiler.descriptor_pool().get_file_by_name(name).expect("it has just been compiled");
        let mut tables = Tables::default();
        let declared = tables.declare(file.messages());
        while let Some((place, message)) = tables.unfilled.pop() {
            tables.messages[place] = tables.message(&message);
        }
        let first = declared.first().ok_or("it has no message")?.place;
        Ok(Protobuf { messages: tables.messages, declared, chosen: (vec![0], first) })
    }
}

#[derive(Default)]
struct Tables {
    messages: Vec<Message>,
    by_full_name: HashMap<String, usize>,
    /// These messages have a place, and no fields yet.
    unfilled: Vec<(usize, MessageDescriptor)>,
}

fn enum_values(described: &EnumDescriptor) -> Kind {
    let is_null = described.full_name() == "google.protobuf.NullValue";
    // Of several names for one number, the first that was declared counts.
    let values = described.enum_descriptor_proto().value.iter();
    let mut values: Vec<_> =
        values.map(|one| (one.number(), if is_null { "null".into() } else { quoted(one.name()) })).collect();
    values.sort_by_key(|(number, _)| *number);
    Kind::Enum(values.into())
}

impl Tables {
    fn declare(&mut self, messages: impl Iterator<Item = MessageDescriptor>) -> Vec<Declared> {
        let declare = |one: MessageDescriptor| {
            let nested: Vec<_> = one.child_messages().collect();
            Declared { place: self.place(&one), nested: self.declare(nested.into_iter()) }
        };
        messages.map(declare).collect()
    }

    fn place(&mut self, message: &MessageDescriptor) -> usize {
        *self.by_full_name.entry(message.full_name().into()).or_insert_with(|| {
            self.unfilled.push((self.messages.len(), message.clone()));
            self.messages.push(Message::default());
            self.messages.len() - 1
        })
    }

    fn message(&mut self, described: &MessageDescriptor) -> Message {
        let mut fields: Vec<_> = described.fields().map(|field| self.field(&field)).collect();
        fields.sort_by_key(|field| field.number);
        Message {
            full_name: described.full_name().into(),
            well_known: WellKnown::of(described.full_name(), &fields),
            fields,
            is_map_entry: described.is_map_entry(),
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Field {
        let kind = match field.kind() {
            Described::Int32 | Described::Sfixed32 => Kind::Int32,
            Described::Int64 | Described::Sfixed64 => Kind::Int64,
            Described::Uint32 | Described::Fixed32 => Kind::Uint32,
            Described::Uint64 | Described::Fixed64 => Kind::Uint64,
            Described::Sint32 => Kind::Sint32,
            Described::Sint64 => Kind::Sint64,
            Described::Float => Kind::Float,
            Described::Double => Kind::Double,
            Described::Bool => Kind::Boolean,
            Described::String => Kind::Text,
            Described::Bytes => Kind::Bytes,
            Described::Enum(values) => enum_values(&values),
            Described::Message(message) => Kind::Message(self.place(&message)),
        };
        let label = match () {
            _ if field.is_map() => Label::Map,
            _ if field.is_list() => Label::List { is_packed: field.is_packed() },
            _ if field.supports_presence() => Label::Optional,
            _ => Label::Implicit,
        };
        let oneof = field.containing_oneof().filter(|oneof| oneof.fields().len() > 1);
        Field {
            number: field.number(),
            name: field.name().into(),
            json_name: field.json_name().into(),
            lead: Some((quoted(field.name()) + ":").into_bytes().into()),
            kind,
            wire_type: if field.is_group() { WireType::StartGroup } else { field.kind().wire_type() },
            label,
            oneof: oneof.and(field.field_descriptor_proto().oneof_index).map(|index| index as usize),
        }
    }
}
