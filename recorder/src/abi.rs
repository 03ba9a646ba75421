//! The three ABIs: which one is loaded, and its constants.

use std::ffi::{CStr, CString, c_int};
use std::sync::OnceLock;

use ledger::{Handles, ThreadLevel};

use crate::arch::invoke;
use crate::loader;
use crate::pointer::{Pointer, Word, out};
use crate::state::LEDGER;

/// In the order of MPICH's handles, each with its handle in the standard ABI.
const REDUCTIONS: [(&str, Word); 12] = [
    ("MPI_MAX", 0x23),
    ("MPI_MIN", 0x22),
    ("MPI_SUM", 0x21),
    ("MPI_PROD", 0x24),
    ("MPI_LAND", 0x30),
    ("MPI_BAND", 0x28),
    ("MPI_LOR", 0x31),
    ("MPI_BOR", 0x29),
    ("MPI_LXOR", 0x32),
    ("MPI_BXOR", 0x2a),
    ("MPI_MINLOC", 0x38),
    ("MPI_MAXLOC", 0x39),
];

/// The largest `MPI_MAX_LIBRARY_VERSION_STRING`.
const BANNER_BYTES: usize = 8192;

/// Room for an `MPI_Status` of any ABI.
pub type Status = [Word; 4];

/// A handle without the garbage above it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Handle(pub Word);

pub struct Abi {
    pub library: &'static str,
    pub version: &'static str,
    /// The bits of a word that a handle takes. That of a file takes all.
    handle_mask: Word,
    pub world: Handle,
    pub own: Handle,
    pub null_comm: Handle,
    pub requests: Handles,
    pub null_group: Handle,
    null_datatype: Handle,
    pub packed: Handle,
    reductions: [Word; REDUCTIONS.len()],
    pub any_source: c_int,
    pub any_tag: c_int,
    pub proc_null: c_int,
    pub in_place: Word,
    pub ignored_status: Word,
    pub status_bytes: usize,
    /// Among the ints of a status. The tag comes next.
    source_field: usize,
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    pub topologies: [c_int; 3],
    pub exclusive_lock: c_int,
    pub no_check: c_int,
    pub no_succeed: c_int,
    /// `MPI_THREAD_FUNNELED`. Serialized is twice that.
    funneled: c_int,
    /// `MPI_ERR_UNSUPPORTED_OPERATION`.
    pub unsupported: c_int,
}

static ABI: OnceLock<Option<Abi>> = OnceLock::new();

/// `None` if the recorder must stand aside.
pub fn get() -> Option<&'static Abi> {
    ABI.get_or_init(recognize).as_ref()
}

/// As [`get`], where MPI may not be loaded yet.
pub fn known() -> Option<&'static Abi> {
    ABI.get()?.as_ref()
}

fn recognize() -> Option<Abi> {
    let get_banner = loader::find(c"PMPI_Get_library_version")?;
    let mut banner = vec![0u8; BANNER_BYTES + 1];
    invoke(get_banner, [out(&mut banner[..]), out(&mut 0)]);
    let banner = CStr::from_bytes_until_nul(&banner).ok()?.to_string_lossy();
    let makers = [
        ("Open MPI", "Open MPI"),
        ("Intel(R) MPI", "Intel MPI"),
        ("MVAPICH", "MVAPICH"),
        ("MPICH", "MPICH"),
    ];
    let maker = makers.iter().find(|(mark, _)| banner.contains(mark));
    let library = maker.map_or("MPI", |maker| maker.1);

    let mut major: c_int = 0;
    if let Some(get_version) = loader::find(c"PMPI_Abi_get_version") {
        invoke(get_version, [out(&mut major), out(&mut 0)]);
    }
    let abi = match (major, library) {
        (1, _) => standard(),
        (2.., _) => return None,
        (_, "Open MPI" | "MPI") => open_mpi()?,
        // A layer that translates to MPICH repeats its banner, but has none of its variables.
        _ => loader::find_variable(c"MPI_F_STATUS_IGNORE").map(|_| mpich())?,
    };
    let words = banner.split([' ', '\t', '\n', ',']);
    let version = words
        .map(|word| word.trim_start_matches('v'))
        .find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    Some(Abi {
        library,
        version: LEDGER.keep_text(version.unwrap_or_default()),
        ..abi
    })
}

fn standard() -> Abi {
    Abi {
        library: "",
        version: "",
        handle_mask: Word::MAX,
        world: Handle(0x101),
        own: Handle(0x102),
        null_comm: Handle(0x100),
        requests: Handles {
            are_narrow: false,
            null: 0x180,
            complete: (0, 0),
        },
        null_group: Handle(0x108),
        null_datatype: Handle(0x200),
        packed: Handle(0x207),
        reductions: REDUCTIONS.map(|(_, handle)| handle),
        any_source: -1,
        any_tag: -2,
        proc_null: -3,
        in_place: 1,
        ignored_status: 0,
        status_bytes: 32,
        source_field: 0,
        topologies: [211, 212, 213],
        exclusive_lock: 301,
        no_check: 1024,
        no_succeed: 16384,
        funneled: 1024,
        unsupported: 55,
    }
}

fn mpich() -> Abi {
    Abi {
        handle_mask: u32::MAX.into(),
        world: Handle(0x4400_0000),
        own: Handle(0x4400_0001),
        null_comm: Handle(0x0400_0000),
        requests: Handles {
            are_narrow: true,
            null: 0x2c00_0000,
            // The built-in ones.
            complete: (0x6c00_0000, 0x100),
        },
        null_group: Handle(0x0800_0000),
        null_datatype: Handle(0x0c00_0000),
        packed: Handle(0x4c00_010f),
        reductions: std::array::from_fn(|index| 0x5800_0001 + index as Word),
        any_source: -2,
        any_tag: -1,
        proc_null: -1,
        in_place: Word::MAX,
        ignored_status: 1,
        status_bytes: 20,
        source_field: 2,
        topologies: [2, 1, 3],
        exclusive_lock: 234,
        funneled: 1,
        unsupported: 44,
        ..standard()
    }
}

fn open_mpi() -> Option<Abi> {
    let object = |name: &str| {
        let symbol = CString::new(format!("ompi_{name}")).ok()?;
        Some(Handle(loader::find_variable(&symbol)? as Word))
    };
    let reduction = |name: &str| object(&name.to_ascii_lowercase().replace("mpi_", "mpi_op_"));
    Some(Abi {
        world: object("mpi_comm_world")?,
        own: object("mpi_comm_self")?,
        null_comm: object("mpi_comm_null")?,
        requests: Handles {
            are_narrow: false,
            null: object("request_null")?.0,
            complete: object("request_empty").map_or((0, 0), |it| (it.0, 1)),
        },
        null_group: object("mpi_group_null")?,
        null_datatype: object("mpi_datatype_null")?,
        packed: object("mpi_packed")?,
        reductions: REDUCTIONS.map(|(name, _)| reduction(name).map_or(0, |handle| handle.0)),
        any_source: -1,
        any_tag: -1,
        proc_null: -2,
        status_bytes: 24,
        topologies: [1, 2, 3],
        exclusive_lock: 1,
        no_check: 1,
        no_succeed: 16,
        funneled: 1,
        unsupported: 52,
        ..standard()
    })
}

impl Abi {
    #[inline(always)]
    pub fn handle_bytes(&self) -> usize {
        if self.requests.are_narrow { 4 } else { 8 }
    }

    #[inline(always)]
    pub fn handle(&self, word: Word) -> Handle {
        Handle(word & self.handle_mask)
    }

    #[inline(always)]
    pub fn handle_in(&self, array: Pointer, index: usize) -> Handle {
        Handle(if self.requests.are_narrow {
            array.int(index) as u32 as Word
        } else {
            array.word(index)
        })
    }

    /// False for what MPI would report as an error, which is for the program's own call to do.
    #[inline(always)]
    pub fn is_datatype(&self, handle: Handle) -> bool {
        self.is_like(handle, self.null_datatype)
    }

    /// As [`Self::is_datatype`].
    pub fn is_group(&self, handle: Handle) -> bool {
        self.is_like(handle, self.null_group)
    }

    /// As [`Self::is_datatype`].
    pub fn is_communicator(&self, handle: Handle) -> bool {
        self.is_like(handle, self.null_comm)
    }

    #[inline(always)]
    fn is_like(&self, handle: Handle, null: Handle) -> bool {
        const KIND: Word = 0x3c00_0000;
        match self.requests.are_narrow {
            true => handle.0 & KIND == null.0 && handle.0 >> 30 != 0,
            false => handle.0 != 0 && handle != null,
        }
    }

    #[inline(always)]
    pub fn source_and_tag(&self, status: Pointer) -> (c_int, c_int) {
        (
            status.int(self.source_field),
            status.int(self.source_field + 1),
        )
    }

    /// Whether a call may return `MPI_SUCCESS` once the program's handler has had its error.
    /// MPICH 5 does, so only the libraries that are known not to are trusted.
    pub fn may_hide_errors(&self) -> bool {
        let is_older = ["3.", "4.0"].iter().any(|it| self.version.starts_with(it));
        !(self.library == "Open MPI" || self.library == "MPICH" && is_older)
    }

    /// Whether a Waitall may report a failed request only with statuses, or only without.
    /// Open MPI 5 does so for any request, and Open MPI 4 for a persistent one.
    pub fn statuses_change_waitall(&self, has_persistent: bool) -> bool {
        match self.library {
            "Open MPI" => has_persistent || !self.version.starts_with("4."),
            library => library == "MPI",
        }
    }

    /// Whether it is predefined, and neither `MPI_REPLACE` nor `MPI_NO_OP`.
    pub fn is_reduction(&self, word: Word) -> bool {
        self.reductions.contains(&self.handle(word).0)
    }

    /// A number that is equal on all ranks, and a name.
    pub fn reduction(&self, word: Word) -> (usize, &'static str) {
        let handle = self.handle(word);
        match self.reductions.iter().position(|&it| it == handle.0) {
            Some(index) => (index, REDUCTIONS[index].0),
            None => (REDUCTIONS.len(), "a user-defined operation"),
        }
    }

    pub fn thread_level(&self, provided: c_int) -> ThreadLevel {
        match provided {
            0 => ThreadLevel::Single,
            _ if provided == self.funneled => ThreadLevel::Funneled,
            _ if provided == 2 * self.funneled => ThreadLevel::Serialized,
            _ => ThreadLevel::Multiple,
        }
    }
}
