//! The types whose values fit in a word, and how those are written.

use gimli::AttributeValue;

use crate::binary::Entry;

const MOST_TYPE_LAYERS: usize = 32;
const MOST_ENUMERATORS: usize = 4096;

pub(super) struct Scalar {
    pub size: usize,
    /// What is stored is the value's address.
    pub is_reference: bool,
    kind: Kind,
}

enum Kind {
    Integer {
        is_signed: bool,
    },
    Float,
    Boolean,
    Logical,
    Pointer,
    Enumeration {
        is_signed: bool,
        names: Vec<(u64, String)>,
    },
}

impl Scalar {
    /// The type of a variable, if it is a scalar.
    pub fn of(variable: &Entry<'_>) -> Option<Self> {
        let mut entry = bare_type(variable)?;
        let is_reference = matches!(
            entry.die.tag(),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
        );
        if is_reference {
            entry = bare_type(&entry)?;
        }
        let size = entry.number(gimli::DW_AT_byte_size);
        let (kind, size) = match entry.die.tag() {
            gimli::DW_TAG_pointer_type => (Kind::Pointer, size.unwrap_or(8)),
            gimli::DW_TAG_enumeration_type => (enumeration(&entry), size?),
            gimli::DW_TAG_base_type => match base_kind(&entry)? {
                Kind::Float if size? < 4 => return None,
                Kind::Boolean if variable.is_fortran() => (Kind::Logical, size?),
                kind => (kind, size?),
            },
            _ => return None,
        };
        matches!(size, 1 | 2 | 4 | 8).then_some(Self {
            size: size as usize,
            is_reference,
            kind,
        })
    }

    /// Ignores the bits beyond the type's size.
    pub fn write(&self, bits: u64) -> String {
        let spare = 64 - 8 * self.size as u32;
        let bits = bits << spare >> spare;
        let integer = |is_signed| match is_signed {
            true => ((bits << spare) as i64 >> spare).to_string(),
            false => bits.to_string(),
        };
        match (&self.kind, bits) {
            (Kind::Integer { is_signed }, _) => integer(*is_signed),
            (Kind::Float, _) if self.size == 4 => format!("{:?}", f32::from_bits(bits as u32)),
            (Kind::Float, _) => format!("{:?}", f64::from_bits(bits)),
            (Kind::Boolean, 0 | 1) => (bits == 1).to_string(),
            (Kind::Logical, 0 | 1) => format!(".{}.", bits == 1),
            (Kind::Boolean | Kind::Logical, _) => integer(true),
            // Addresses differ from rank to rank, and would hide the differences that matter.
            (Kind::Pointer, 0) => "null".into(),
            (Kind::Pointer, _) => "non-null".into(),
            (Kind::Enumeration { is_signed, names }, _) => {
                let named = names.iter().find(|it| it.0 << spare >> spare == bits);
                named.map_or_else(|| integer(*is_signed), |it| it.1.clone())
            }
        }
    }
}

/// The bits of an entry's `DW_AT_const_value`.
pub(super) fn constant(entry: &Entry<'_>) -> Option<u64> {
    let holder = entry.holder_of(gimli::DW_AT_const_value)?;
    match holder.die.attr_value(gimli::DW_AT_const_value)? {
        AttributeValue::Sdata(number) => Some(number as u64),
        AttributeValue::Block(bytes) => bits_of(bytes.slice()),
        other => other.udata_value(),
    }
}

pub(super) fn bits_of(bytes: &[u8]) -> Option<u64> {
    let mut word = [0; 8];
    word.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(u64::from_le_bytes(word))
}

/// An entry's type, without its aliases and qualifiers.
fn bare_type<'a>(entry: &Entry<'a>) -> Option<Entry<'a>> {
    let layers = std::iter::successors(entry.type_entry(), Entry::type_entry);
    layers.take(MOST_TYPE_LAYERS).find(|layer| {
        !matches!(
            layer.die.tag(),
            gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type
        )
    })
}

fn base_kind(entry: &Entry<'_>) -> Option<Kind> {
    let AttributeValue::Encoding(encoding) = entry.die.attr_value(gimli::DW_AT_encoding)? else {
        return None;
    };
    Some(match encoding {
        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Kind::Integer { is_signed: true },
        gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF => {
            Kind::Integer { is_signed: false }
        }
        gimli::DW_ATE_float => Kind::Float,
        gimli::DW_ATE_boolean => Kind::Boolean,
        _ => return None,
    })
}

fn enumeration(entry: &Entry<'_>) -> Kind {
    let underlying = bare_type(entry).and_then(|it| base_kind(&it));
    let members = entry.children().into_iter().take(MOST_ENUMERATORS);
    Kind::Enumeration {
        is_signed: !matches!(underlying, Some(Kind::Integer { is_signed: false })),
        names: members
            .filter_map(|it| constant(&it).zip(it.name()))
            .collect(),
    }
}
