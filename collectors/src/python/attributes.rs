//! Reads Python's dictionaries, sequences and instances, while the rank runs on.

use super::code;
use crate::memory::{Address, Memory};
use ledger::python::layout::{Instances, Layout};
use ledger::python::{LENGTH, OBJECT_TYPE, TYPE_NAME};

const ITEMS: u64 = 24;
const SET_USED: u64 = 24;

const TYPE_FLAGS: u64 = 168;
const TYPE_MEMBERS: u64 = 240;
const TYPE_DICT_OFFSET: u64 = 288;
const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICT: u64 = 1 << 4;

const MEMBER_SIZE: u64 = 40;
const MEMBER_OFFSET: u64 = 16;

const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;

const MOST_ENTRIES: u64 = 4096;
const LONGEST_NAME: u64 = 200;

#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    layout: &'a Layout,
    memory: &'a dyn Memory,
    address: Address,
}

impl<'a> Object<'a> {
    /// The one that the word at `place` refers to. A frame keeps flags in its lowest bits.
    pub fn at(layout: &'a Layout, memory: &'a dyn Memory, place: Address) -> Option<Self> {
        let address = Address(memory.u64(place).ok()? & !3);
        (!address.is_null()).then_some(Self {
            layout,
            memory,
            address,
        })
    }

    pub fn address(self) -> Address {
        self.address
    }

    pub fn field(self, offset: u64) -> Option<Self> {
        Self::at(self.layout, self.memory, self.address + offset)
    }

    fn word(self, offset: u64) -> Option<u64> {
        self.memory.u64(self.address + offset).ok()
    }

    pub fn type_name(self) -> Option<String> {
        let name = Address(self.field(OBJECT_TYPE)?.word(TYPE_NAME)?);
        self.memory.c_string(name, LONGEST_NAME).ok()
    }

    pub fn of_type(self, name: &str) -> Option<Self> {
        (self.type_name()? == name).then_some(self)
    }

    /// What a variable holds, which is in a cell if an inner function uses it.
    pub fn outside_cell(self) -> Option<Self> {
        self.of_type("cell")
            .map_or(Some(self), |it| it.field(LENGTH))
    }

    pub fn text(self) -> Option<String> {
        code::string(self.layout, self.memory, self.address)
    }

    /// Of a small positive integer.
    pub fn number(self) -> Option<u32> {
        self.memory.u32(self.of_type("int")?.address + ITEMS).ok()
    }

    /// Of a list, a tuple or a set.
    pub fn length(self) -> Option<u64> {
        match &*self.type_name()? {
            "list" | "tuple" => self.word(LENGTH),
            "set" => self.word(SET_USED),
            _ => None,
        }
    }

    /// Of a list or a tuple.
    pub fn item(self, index: u64) -> Option<Self> {
        (index < self.length()?).then_some(())?;
        let offset = index.wrapping_mul(8);
        match &*self.type_name()? {
            "list" => self.field(ITEMS)?.field(offset),
            "tuple" => self.field(self.layout.objects.tuple_items.wrapping_add(offset)),
            _ => None,
        }
    }

    /// Of a dictionary.
    pub fn get(self, key: &str) -> Option<Self> {
        let values = self.of_type("dict")?.field(DICT_VALUES);
        self.field(DICT_KEYS)?.look_up(key, values)
    }

    /// One that the instance itself holds.
    pub fn attribute(self, name: &str) -> Option<Self> {
        let (class, layout) = (self.field(OBJECT_TYPE)?, &self.layout.objects);
        let flags = class.word(TYPE_FLAGS)?;
        let before = |distance: u64| distance.wrapping_neg();
        if layout.instances == Instances::Dict || flags & HAS_MANAGED_DICT == 0 {
            let offset = class.word(TYPE_DICT_OFFSET).filter(|&it| it as i64 > 0)?;
            return self.field(offset)?.get(name);
        }
        let dict = self.word(before(24))?;
        let values = match layout.instances {
            Instances::DictOrValues if dict & 1 == 1 => dict.wrapping_add(1),
            _ if dict != 0 => return self.field(before(24))?.get(name),
            Instances::Inline if flags & HAS_INLINE_VALUES != 0 => (self.address + 16).0,
            Instances::DictAndValues => self.word(before(32))?,
            _ => return None,
        };
        let address = Address(values);
        (class.field(layout.shared_keys)?).look_up(name, Some(Self { address, ..self }))
    }

    /// One that the instance's own class lists in `__slots__`.
    pub fn slot(self, name: &str) -> Option<Self> {
        let members = self.field(OBJECT_TYPE)?.field(TYPE_MEMBERS)?;
        let name_at = |at| {
            self.memory
                .c_string(Address(members.word(at)?), LONGEST_NAME)
                .ok()
        };
        let places = (0..MOST_ENTRIES).map(|index| index * MEMBER_SIZE);
        let (at, _) = (places.map_while(|at| Some((at, name_at(at)?)))).find(|it| it.1 == name)?;
        self.field(members.word(at + MEMBER_OFFSET)?)
    }

    /// In a `PyDictKeysObject`, which holds the values too unless they are given.
    fn look_up(self, key: &str, values: Option<Self>) -> Option<Self> {
        let (indices, index_bytes, count, has_hashes) = match self.layout.objects.instances {
            Instances::Dict => {
                let size = self.word(8)?;
                let width = [0xff, 0xffff].iter().filter(|&&it| size > it).count();
                (40, size << width, self.word(32)?, true)
            }
            _ => {
                let [_, log_bytes, kind, ..] = self.word(8)?.to_le_bytes();
                (
                    32,
                    1u64.checked_shl(log_bytes.into())?,
                    self.word(24)?,
                    kind == 0,
                )
            }
        };
        let (size, first) = if has_hashes { (24, 8) } else { (16, 0) };
        let entry = |index: u64| index_bytes.wrapping_add(indices + first + index * size);
        let is_it =
            |&index: &u64| self.field(entry(index)).and_then(Self::text).as_deref() == Some(key);
        let index = (0..count.min(MOST_ENTRIES)).find(is_it)?;
        match values {
            None => self.field(entry(index).wrapping_add(8)),
            Some(values) => {
                let header = u64::from(self.layout.objects.instances == Instances::Inline);
                values.field((header + index) * 8)
            }
        }
    }
}
