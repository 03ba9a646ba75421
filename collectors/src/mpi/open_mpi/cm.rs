//! The cm pml, which leaves matching to libfabric or PSM. Its own requests give the communicator,
//! the direction and the size, and a blocking call has none.

use snapshot::SendMode;

use super::communicators::Communicators;
use super::objects::{Objects, inconsistent};
use super::pml::{Completion, Direction, Header, Pending, Queues, Traffic, UNKNOWN};
use super::{Globals, unknown_build};
use crate::memory::Address;
use crate::mpi::{Missing, ThreadView};

// Values of `mca_pml_cm_request_type_t`. Persistent and buffered requests are the heavy ones.
const HEAVY_SEND: u32 = 0;
const THIN_SEND: u32 = 1;
const HEAVY_RECEIVE: u32 = 2;
const THIN_RECEIVE: u32 = 3;

pub struct Cm {
    pool: Vec<Address>,
}

impl Cm {
    pub fn copy(objects: &Objects<'_>, globals: &Globals) -> Result<Self, Missing> {
        let mut pool = Vec::new();
        for list in [globals.receive_requests, globals.send_requests] {
            let class = objects.free_list_class(list)?;
            (objects.size_of_ancestor(class, "mca_pml_cm_request_t"))
                .filter(|&size| size > objects.layout.cm.bytes)
                .ok_or_else(|| unknown_build("requests"))?;
            pool.extend(objects.free_list(list)?);
        }
        Ok(Self { pool })
    }
}

impl Queues for Cm {
    fn traffic(
        &self,
        objects: &Objects<'_>,
        comms: &Communicators,
        _: &[ThreadView<'_>],
    ) -> Result<Traffic, Missing> {
        let (memory, at) = (objects.memory, &objects.layout.cm);
        let mut pending = Vec::new();
        for &address in &self.pool {
            let Completion::Pending(sync) = Completion::of(objects, address)? else {
                continue;
            };
            let send = Direction::Send(SendMode::Unknown);
            let (direction, tag) = match memory.u32(address + at.kind)? {
                THIN_SEND => (send, memory.i32(address + objects.layout.request.tag)?),
                HEAVY_SEND => (send, UNKNOWN),
                HEAVY_RECEIVE | THIN_RECEIVE => (Direction::Receive, UNKNOWN),
                _ => return Err(inconsistent("requests")),
            };
            let comm = comms.at(memory.pointer(address + at.comm)?);
            let header = Header {
                comm: comm.ok_or_else(|| inconsistent("requests"))?,
                peer: UNKNOWN,
                tag,
                bytes: Some(memory.u64(address + at.bytes)?),
            };
            pending.push(Pending {
                address,
                direction,
                header,
                matched: false,
                sync,
            });
        }
        Ok(Traffic {
            pending,
            lacks: Some(Missing::CmPml),
            ..Traffic::default()
        })
    }
}
