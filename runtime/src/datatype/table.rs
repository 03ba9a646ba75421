//! The handles of derived types, and the names and attributes of all types.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use slab::Slab;

use super::{Datatype, predefined};
use crate::abi::DatatypeHandle;
use crate::attribute::Attributes;
use crate::error::Result;
use crate::world::lock;

struct Table {
    derived: Slab<Datatype>,
    /// Those that the program set, by handle.
    names: BTreeMap<usize, String>,
    attributes: BTreeMap<usize, Arc<Attributes>>,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> = Mutex::new(Table {
        derived: Slab::new(),
        names: BTreeMap::new(),
        attributes: BTreeMap::new(),
    });
    lock(&TABLE)
}

pub(super) fn find(handle: DatatypeHandle) -> Option<Datatype> {
    handle
        .key()
        .and_then(|key| table().derived.get(key).cloned())
}

/// A predefined type's own handle, or a new one that the program must free.
pub fn handle_for(datatype: Datatype) -> DatatypeHandle {
    let named = datatype.recipe.named;
    named.unwrap_or_else(|| DatatypeHandle::from_key(table().derived.insert(datatype)))
}

pub fn free(handle: DatatypeHandle) {
    let mut table = table();
    table.names.remove(&handle.0);
    table.attributes.remove(&handle.0);
    handle.key().and_then(|key| table.derived.try_remove(key));
}

pub fn name(handle: DatatypeHandle) -> String {
    let given = table().names.get(&handle.0).cloned();
    given.unwrap_or_else(|| predefined::name(handle).unwrap_or_default().to_owned())
}

pub fn set_name(handle: DatatypeHandle, name: String) {
    table().names.insert(handle.0, name);
}

pub fn attributes(handle: DatatypeHandle) -> Result<Arc<Attributes>> {
    Datatype::of(handle)?;
    Ok(Arc::clone(table().attributes.entry(handle.0).or_default()))
}
