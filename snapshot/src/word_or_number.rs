//! Reads peers and tags. The derived code would try each number as a word first, and word an error.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Peer, Tag};

struct PeerVisitor<P>(PhantomData<P>);

impl<'de, P: Deserialize<'de>> Deserialize<'de> for Peer<P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PeerVisitor(PhantomData))
    }
}

impl<'de, P: Deserialize<'de>> Visitor<'de> for PeerVisitor<P> {
    type Value = Peer<P>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a rank, `any`, `outsider` or `unknown`")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Peer<P>, E> {
        P::deserialize(number.into_deserializer()).map(Peer::Rank)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Peer<P>, E> {
        match word {
            "any" => Ok(Peer::Any),
            "outsider" => Ok(Peer::Outsider),
            "unknown" => Ok(Peer::Unknown),
            _ => Err(E::invalid_value(Unexpected::Str(word), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Peer<P>, A::Error> {
        match map.next_entry::<String, u32>()? {
            Some((key, place)) if key == "foreign" => Ok(Peer::Foreign(place)),
            _ => Err(de::Error::invalid_type(Unexpected::Map, &self)),
        }
    }
}

struct TagVisitor;

impl<'de> Deserialize<'de> for Tag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TagVisitor)
    }
}

impl Visitor<'_> for TagVisitor {
    type Value = Tag;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a tag, `any` or `unknown`")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Tag, E> {
        i32::deserialize(number.into_deserializer()).map(Tag::Value)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Tag, E> {
        i32::deserialize(number.into_deserializer()).map(Tag::Value)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Tag, E> {
        match word {
            "any" => Ok(Tag::Any),
            "unknown" => Ok(Tag::Unknown),
            _ => Err(E::invalid_value(Unexpected::Str(word), &self)),
        }
    }
}
