//! What a pml, the layer that matches messages, tells of them. Each pml that can be read has a
//! module that implements [`Queues`]. Ranks here are those of the communicator.

use itertools::Itertools;
use snapshot::{CommId, SendMode, Tag};

use super::Globals;
use super::communicators::Communicators;
use super::objects::Objects;
use crate::memory::{Address, Symbols};
use crate::mpi::{Missing, ThreadView};

/// `MPI_ANY_SOURCE` and `MPI_ANY_TAG`.
pub const ANY: i32 = -1;
/// A peer or tag that the pml does not keep.
pub const UNKNOWN: i32 = i32::MIN;

/// A pml's state, as copied while the rank was held.
pub trait Queues: Send {
    /// Decodes it after the release, from the pages that copying touched and the stacks.
    fn traffic(
        &self,
        objects: &Objects<'_>,
        comms: &Communicators,
        threads: &[ThreadView<'_>],
    ) -> Result<Traffic, Missing>;
}

#[derive(Default)]
pub struct Traffic {
    /// In the order posted, for each communicator and direction.
    pub pending: Vec<Pending>,
    /// The sends that go on from the attached buffer, although their requests are complete.
    pub buffered: Vec<Pending>,
    pub unexpected: Vec<Arrival>,
    /// `None` if some messages go uncounted.
    pub counts: Option<Vec<Count>>,
    /// Changes only when messages move.
    pub progress: Option<u64>,
    /// With `counts`, it changes whenever they do, or a receive or a probe is posted.
    pub activity: u64,
    /// An update was caught half done, and the request that it concerns is left out.
    pub torn: bool,
    pub shown: Shown,
    /// What else is left out, for a reason that will last.
    pub lacks: Option<Missing>,
}

/// Which blocking calls have a request in [`Traffic::pending`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Shown {
    #[default]
    Nothing,
    SendsAndReceives,
    Everything,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub comm: CommId,
    pub peer: i32,
    pub tag: i32,
    pub bytes: Option<u64>,
}

impl Header {
    /// Whether the tag is one that only the library may use.
    pub fn has_reserved_tag(&self) -> bool {
        self.tag < ANY && self.tag != UNKNOWN
    }

    /// Whether a receive with this header can take a message from `source` with `tag`.
    pub fn accepts(&self, source: i32, tag: i32) -> bool {
        let source_fits = source >= 0 && [ANY, source].contains(&self.peer);
        source_fits
            && if self.tag == ANY {
                tag >= 0
            } else {
                tag == self.tag
            }
    }
}

/// A message that no receive has taken.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub header: Header,
    /// Its sender waits for no receive.
    pub is_eager: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Send(SendMode),
    Receive,
    Probe,
}

pub struct Pending {
    /// Of its `ompi_request_t`.
    pub address: Address,
    pub direction: Direction,
    pub header: Header,
    pub matched: bool,
    /// The `ompi_wait_sync_t` that it will signal, on the stack of the thread that waits for it.
    pub sync: Option<Address>,
}

#[derive(Clone, Hash)]
pub struct Count {
    pub comm: CommId,
    pub peer: i32,
    pub sent: u32,
    pub arrived: u16,
}

pub fn tag_of(tag: i32) -> Tag {
    match tag {
        ANY => Tag::Any,
        UNKNOWN => Tag::Unknown,
        tag => Tag::Value(tag),
    }
}

/// The state of an `ompi_request_t`, which is common to all pmls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// Complete, inactive or free.
    Idle,
    /// With [`Pending::sync`].
    Pending(Option<Address>),
}

impl Completion {
    pub fn of(objects: &Objects<'_>, request: Address) -> Result<Self, Missing> {
        const ACTIVE: u32 = 2;
        let (memory, at) = (objects.memory, &objects.layout.request);
        if memory.u32(request + at.state)? != ACTIVE {
            return Ok(Self::Idle);
        }
        Ok(match memory.u64(request + at.complete)? {
            0 => Self::Pending(None),
            1 => Self::Idle,
            sync => Self::Pending(Some(Address(sync))),
        })
    }
}

/// The name of the pml in use, once `MPI_Init` has chosen it.
pub fn selected(objects: &Objects<'_>, globals: &Globals) -> Option<String> {
    let name = globals.selected_pml + objects.layout.pml.component_name;
    objects.name(name).ok()?
}

/// Adds to a pml's name the components that can carry its messages: `ob1 with self, tcp, vader`.
pub fn with_carriers(pml: String, objects: &Objects<'_>, symbols: &dyn Symbols) -> String {
    let btls = || {
        let list = symbols.address_of("mca_btl_base_modules_initialized")?;
        let items = objects.list(list).ok()?.into_iter();
        // The component is the first field after the list's own.
        let fields = items.map(|item| Some(item + objects.size_as(item, "opal_list_item_t")?));
        fields.collect::<Option<Vec<_>>>()
    };
    let pointers = match pml.as_str() {
        "ob1" => btls().unwrap_or_default(),
        "cm" => Vec::from_iter(symbols.address_of("ompi_mtl_base_selected_component")),
        _ => Vec::new(),
    };
    let names = pointers.into_iter().filter_map(|pointer| {
        let component = objects.memory.pointer(pointer).ok()?;
        (objects.name(component + objects.layout.pml.component_name)).ok()?
    });
    match names.sorted().dedup().join(", ") {
        names if names.is_empty() => pml,
        names => format!("{pml} with {names}"),
    }
}
