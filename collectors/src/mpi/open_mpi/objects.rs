//! Checked, bounded walks of Open MPI's objects and containers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::layout::{LAYOUTS, Layout};
use crate::arch::WORD;
use crate::memory::{Address, Memory, Unreadable};
use crate::mpi::{Missing, Target};

/// How many items all the walks of one [`Objects`] may visit together.
const ITEM_LIMIT: u64 = 4_000_000;
const CHUNK_BYTES_LIMIT: u64 = 64 << 20;
const CLASS_DEPTH_LIMIT: usize = 12;
const NAME_LIMIT: u64 = 64;

/// An `opal_class_t`, which every object points at with its first word. Layouts are validated
/// through it, so its own is fixed here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class(pub Address);

impl Class {
    fn name(self, memory: &dyn Memory) -> Result<String, Unreadable> {
        memory.c_string(memory.pointer(self.0)?, NAME_LIMIT)
    }

    fn parent(self, memory: &dyn Memory) -> Option<Self> {
        let parent = memory.pointer(self.0 + 8).ok()?;
        (!parent.is_null()).then_some(Self(parent))
    }

    fn size(self, memory: &dyn Memory) -> Result<u64, Unreadable> {
        memory.u64(self.0 + 56)
    }
}

/// The layout whose version and class sizes are the target's.
pub fn layout_of(target: &Target<'_>, version: &str) -> Option<&'static Layout> {
    // Fields still moved in the previews of a family's first release.
    if version.contains(".0a") || version.contains(".0rc") {
        return None;
    }
    let size_in_target = |name: &str| {
        let class = target.address_of(&format!("{name}_class"))?;
        Class(class).size(target.memory).ok()
    };
    LAYOUTS.iter().find(|layout| {
        let mut sizes = layout.class_sizes.iter();
        version.starts_with(&layout.version_prefix)
            && sizes.all(|(name, &size)| size_in_target(name) == Some(size))
    })
}

pub fn inconsistent(part: &str) -> Missing {
    Missing::inconsistent("Open MPI", part)
}

/// A target's memory, seen as objects of one layout.
pub struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'static Layout,
    items_left: Cell<u64>,
    ancestors: RefCell<HashMap<(Class, &'static str), Option<Class>>>,
}

impl<'a> Objects<'a> {
    pub fn new(memory: &'a dyn Memory, layout: &'static Layout) -> Self {
        Self {
            memory,
            layout,
            items_left: Cell::new(ITEM_LIMIT),
            ancestors: RefCell::default(),
        }
    }

    /// Takes `items` from the allowance, before a walk visits them.
    pub fn spend(&self, items: u64) -> Result<(), Missing> {
        let left = self.items_left.get().checked_sub(items);
        let left = left.ok_or(Missing::OpenMpiTooLarge { limit: ITEM_LIMIT })?;
        self.items_left.set(left);
        Ok(())
    }

    /// The size of the class called `name`, if `class` is it or derives from it.
    pub fn size_of_ancestor(&self, class: Class, name: &'static str) -> Option<u64> {
        let mut known = self.ancestors.borrow_mut();
        let ancestor = known.entry((class, name)).or_insert_with(|| {
            std::iter::successors(Some(class), |class| class.parent(self.memory))
                .take(CLASS_DEPTH_LIMIT)
                .find(|class| class.name(self.memory).is_ok_and(|found| found == name))
        });
        (*ancestor)?.size(self.memory).ok()
    }

    /// The size of class `name`, if `object` is one.
    pub fn size_as(&self, object: Address, name: &'static str) -> Option<u64> {
        self.size_of_ancestor(Class(self.memory.pointer(object).ok()?), name)
    }

    pub fn is_a(&self, object: Address, name: &'static str) -> bool {
        self.size_as(object, name).is_some()
    }

    /// The size of `count` elements of an `ompi_datatype_t`, if it is one.
    pub fn bytes_of(&self, datatype: Address, count: u64) -> Option<u64> {
        self.size_as(datatype, "opal_datatype_t")?;
        let size = datatype + self.layout.ob1.request.datatype_size;
        self.memory.u64(size).ok()?.checked_mul(count)
    }

    /// A C array of pointers.
    pub fn pointers(&self, start: Address, count: u64) -> Result<Vec<Address>, Missing> {
        self.spend(count)?;
        let bytes = match count {
            0 => Vec::new(),
            _ => self.memory.bytes(start, count * WORD)?,
        };
        let words = bytes.as_chunks().0.iter().copied();
        Ok(words.map(u64::from_ne_bytes).map(Address).collect())
    }

    /// The words from `start` on, for as long as they can be read.
    pub fn words(&self, start: Address, bytes: u64) -> impl Iterator<Item = Address> {
        (0..bytes / WORD).map_while(move |index| {
            self.spend(1).ok()?;
            self.memory.pointer(start + index * WORD).ok()
        })
    }

    /// Every slot of an `opal_pointer_array_t`, empty or not.
    pub fn pointer_array(&self, array: Address) -> Result<Vec<Address>, Missing> {
        if !self.is_a(array, "opal_pointer_array_t") {
            return Err(inconsistent("tables"));
        }
        let at = &self.layout.pointer_array;
        let size = self.memory.u32(array + at.size)?;
        self.pointers(self.memory.pointer(array + at.items)?, size.into())
    }

    /// The items of an `opal_list_t`, which must be as many as it says.
    pub fn list(&self, list: Address) -> Result<Vec<Address>, Missing> {
        let at = &self.layout.list;
        let sentinel = list + at.sentinel;
        let length = self.memory.u64(list + at.length)?;
        self.spend(length)?;
        let mut items = Vec::new();
        let mut item = self.memory.pointer(sentinel + at.next)?;
        while item != sentinel && (items.len() as u64) < length {
            items.push(item);
            item = self.memory.pointer(item + at.next)?;
        }
        if item != sentinel || items.len() as u64 != length {
            return Err(inconsistent("queues"));
        }
        Ok(items)
    }

    pub fn free_list_class(&self, list: Address) -> Result<Class, Unreadable> {
        let class = list + self.layout.free_list.item_class;
        self.memory.pointer(class).map(Class)
    }

    /// Every item that an `opal_free_list_t` has made, in use or not.
    pub fn free_list(&self, list: Address) -> Result<Vec<Address>, Missing> {
        let (memory, at) = (self.memory, &self.layout.free_list);
        let broken = || inconsistent("request pools");
        let class = self.free_list_class(list)?;
        let allocated = memory.u64(list + at.allocated)?;
        let per_chunk = memory.u64(list + at.per_chunk)?;
        let alignment = memory.u64(list + at.alignment)?;
        let align = |value: u64| value.checked_next_multiple_of(alignment).ok_or_else(broken);
        let stride = align(memory.u64(list + at.item_size)?)?;
        let chunks = self.list(list + at.chunks)?;
        self.spend(allocated)?;

        // Only the first chunk has a size of its own.
        let in_later_chunks = per_chunk.saturating_mul(chunks.len().saturating_sub(1) as u64);
        let mut count = allocated.checked_sub(in_later_chunks).ok_or_else(broken)?;
        let mut items = Vec::new();
        let mut bytes = Vec::new();
        for chunk in chunks {
            let first = Address(align((chunk + at.chunk_header).0)?);
            let size = stride.saturating_mul(count);
            if stride < WORD || size > CHUNK_BYTES_LIMIT {
                return Err(broken());
            }
            // One read fetches the chunk, and the fields then come from the cache.
            self.spend(size / 4096)?;
            bytes.resize(size as usize, 0);
            memory.read(first, &mut bytes)?;
            for (index, item) in (0..).zip(bytes.chunks(stride as usize)) {
                if !item.starts_with(&class.0.0.to_ne_bytes()) {
                    return Err(broken());
                }
                items.push(first + index * stride);
            }
            count = per_chunk;
        }
        if items.len() as u64 != allocated {
            return Err(broken());
        }
        Ok(items)
    }

    /// An object's name of at most `MPI_MAX_OBJECT_NAME` bytes, unless it is empty.
    pub fn name(&self, text: Address) -> Result<Option<String>, Unreadable> {
        let name = self.memory.c_string(text, NAME_LIMIT)?;
        Ok((!name.is_empty()).then_some(name))
    }
}
