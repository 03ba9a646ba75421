//! Calls the public functions of the MPI library in a copy.

use itertools::Itertools;

use super::pools::Pools;
use crate::arch::PAGE;
use crate::memory::{Address, Symbols};
use crate::mpi::abi::{Family, Wildcards};
use crate::sandbox::{Checkpoint, Sandbox, Stop};

/// An error that a function returns counts as a crash.
pub type Answer<T> = Result<T, Stop>;

/// Room for any one result: a status, or a name.
const RESULT_BYTES: u64 = 512;
/// Room for two numbers for each rank.
const BUFFER_BYTES: u64 = 8 * snapshot::MOST_RANKS as u64;

/// Of a communicator, a request or any other object, in the library's own terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

/// An argument of a function.
#[derive(Clone, Copy)]
pub enum Arg {
    Word(u64),
    /// The place of the result with this number.
    Out(u64),
}

pub const OUT: Arg = Arg::Out(0);
pub const SECOND: Arg = Arg::Out(1);
pub const STATUS: Arg = Arg::Out(2);

impl From<Handle> for Arg {
    fn from(handle: Handle) -> Self {
        Self::Word(handle.0)
    }
}

impl From<Address> for Arg {
    fn from(address: Address) -> Self {
        Self::Word(address.0)
    }
}

impl From<i32> for Arg {
    fn from(number: i32) -> Self {
        Self::Word(i64::from(number) as u64)
    }
}

/// Calls a function, whose name lacks `MPI_`, with anything that makes an [`Arg`].
macro_rules! mpi {
    ($library:expr, $name:expr $(, $argument:expr)*) => {{
        let arguments = [$($crate::mpi::copy::library::Arg::from($argument)),*];
        $library.call($name, &arguments)
    }};
}
pub(super) use mpi;

/// The constants of the library's `mpi.h`.
#[derive(Clone, Copy)]
pub struct Constants {
    pub family: Family,
    pub world: Handle,
    pub own: Handle,
    pub byte: Handle,
    pub int: Handle,
    pub null_request: Handle,
    errors_return: Handle,
    pub tag_bound_key: i32,
    /// Where a status has its source. The tag follows.
    source_in_status: u64,
}

impl Constants {
    fn of(family: Family, symbols: &dyn Symbols) -> Option<Self> {
        let (handles, tag_bound_key, source_in_status) = match family {
            Family::Mpich => {
                let communicators = [0x4400_0000, 0x4400_0001];
                let others = [0x4c00_010d, 0x4c00_0405, 0x2c00_0000, 0x5400_0001];
                ([&communicators[..], &others].concat(), 0x6440_0001, 8)
            }
            Family::Standard => (vec![0x101, 0x102, 0x247, 0x209, 0x180, 0x143], 501, 0),
            Family::OpenMpi => {
                let names = "mpi_comm_world mpi_comm_self mpi_byte mpi_int request_null \
                    mpi_errors_return";
                let address = |name| Some(symbols.address_of(&format!("ompi_{name}"))?.0);
                (names.split(' ').map(address).collect::<Option<_>>()?, 0, 0)
            }
        };
        let [world, own, byte, int, null_request, errors_return] =
            handles.into_iter().map(Handle).collect_array()?;
        Some(Self {
            family,
            world,
            own,
            byte,
            int,
            null_request,
            errors_return,
            tag_bound_key,
            source_in_status,
        })
    }
}

pub struct Library<'a, 'b> {
    pub sandbox: &'a mut Sandbox<'b>,
    symbols: &'a dyn Symbols,
    /// The thread pointer of the thread that the calls seem to come from.
    thread: Address,
    results: Address,
    /// For whatever a function needs, of [`BUFFER_BYTES`].
    pub buffer: Address,
    pub constants: Constants,
    pub pools: Pools,
    /// What a question that fails, or that changes things, is undone to.
    clean: Checkpoint,
}

impl<'a, 'b> Library<'a, 'b> {
    pub fn open(
        sandbox: &'a mut Sandbox<'b>,
        symbols: &'a dyn Symbols,
        thread: Address,
    ) -> Answer<Self> {
        let constants = |family| Constants::of(family, symbols).ok_or(Stop::Crashed);
        let mut library = Self {
            results: sandbox.allocate(PAGE).ok_or(Stop::Spent)?,
            buffer: sandbox.allocate(BUFFER_BYTES).ok_or(Stop::Spent)?,
            clean: sandbox.checkpoint(),
            sandbox,
            symbols,
            thread,
            constants: constants(Family::OpenMpi).or(constants(Family::Mpich))?,
            pools: Pools::default(),
        };
        // A library with an interface of its own may have this function too.
        if mpi!(library, "Abi_get_version", OUT, SECOND).is_ok() && library.int(OUT)? > 0 {
            library.constants = constants(Family::Standard)?;
        }
        Ok(library)
    }

    pub fn wildcards(&self) -> Wildcards {
        self.constants.family.wildcards()
    }

    pub fn is_open_mpi(&self) -> bool {
        self.constants.family == Family::OpenMpi
    }

    /// For a function that returns something else than an error code.
    pub fn evaluate(&mut self, name: &str, arguments: &[Arg]) -> Answer<u64> {
        let function = self.symbols.in_library(&format!("PMPI_{name}"));
        let words = arguments.iter().map(|&it| self.word(it)).collect_vec();
        (self.sandbox).call(self.thread, function.ok_or(Stop::Crashed)?, &words)
    }

    pub fn call(&mut self, name: &str, arguments: &[Arg]) -> Answer<()> {
        match self.evaluate(name, arguments)? as i32 {
            0 => Ok(()),
            _ => Err(Stop::Crashed),
        }
    }

    fn word(&self, argument: Arg) -> u64 {
        match argument {
            Arg::Word(word) => word,
            Arg::Out(number) => self.results.0 + number * RESULT_BYTES,
        }
    }

    pub fn int(&mut self, place: impl Into<Arg>) -> Answer<i32> {
        let address = Address(self.word(place.into()));
        self.sandbox.read(address).map(i32::from_ne_bytes)
    }

    pub fn pointer(&mut self, place: impl Into<Arg>) -> Answer<Address> {
        let address = Address(self.word(place.into()));
        Ok(Address(u64::from_ne_bytes(self.sandbox.read(address)?)))
    }

    /// In bytes.
    pub fn handle_size(&self) -> u64 {
        match self.constants.family {
            Family::Mpich => 4,
            Family::Standard | Family::OpenMpi => 8,
        }
    }

    /// The handle that a register or a word of memory holds.
    pub fn handle_in(&self, word: u64) -> Handle {
        Handle(word & u64::MAX >> (64 - 8 * self.handle_size()))
    }

    pub fn handle(&mut self, place: impl Into<Arg>) -> Answer<Handle> {
        Ok(Handle(match self.handle_size() {
            4 => u64::from(self.int(place)? as u32),
            _ => self.pointer(place)?.0,
        }))
    }

    pub fn put(&mut self, place: Arg, handle: Handle) -> Answer<()> {
        (self.sandbox).write(Address(self.word(place)), &handle.0.to_ne_bytes())
    }

    /// Asks for one number about one object.
    pub fn number(&mut self, name: &str, object: Handle) -> Answer<i32> {
        mpi!(self, name, object, OUT)?;
        self.int(OUT)
    }

    /// Asks for one number about the library.
    pub fn setting(&mut self, name: &str) -> Answer<i32> {
        mpi!(self, name, OUT)?;
        self.int(OUT)
    }

    /// Asks for an object that belongs to another.
    pub fn part(&mut self, name: &str, object: Handle) -> Answer<Handle> {
        mpi!(self, name, object, OUT)?;
        self.handle(OUT)
    }

    /// `None` for an empty name.
    pub fn name(&mut self, function: &str, object: Handle) -> Answer<Option<String>> {
        mpi!(self, function, object, OUT, SECOND)?;
        let bytes: [u8; RESULT_BYTES as usize] = self.sandbox.read(Address(self.word(OUT)))?;
        let name = bytes
            .split(|&byte| byte == 0)
            .next()
            .filter(|it| !it.is_empty());
        Ok(name.map(|it| String::from_utf8_lossy(it).into_owned()))
    }

    /// The source and the tag in [`STATUS`].
    pub fn status(&mut self) -> Answer<(i32, i32)> {
        let source = Address(self.word(STATUS) + self.constants.source_in_status);
        Ok((self.int(source)?, self.int(source + 4)?))
    }

    /// Saves the time of printing a message and aborting, for each handle that proves invalid.
    pub fn let_errors_return(&mut self) {
        let Constants {
            world,
            own,
            errors_return,
            ..
        } = self.constants;
        for comm in [world, own] {
            self.attempt(|it| mpi!(it, "Comm_set_errhandler", comm, errors_return));
        }
        self.keep_changes();
    }

    pub fn keep_changes(&mut self) {
        self.clean = self.sandbox.checkpoint();
    }

    pub fn undo_changes(&mut self) {
        if !self.sandbox.is_spent() {
            self.sandbox.restore(&self.clean);
        }
    }

    /// A call that failed may have left a lock held, or worse.
    pub fn attempt<T>(&mut self, ask: impl FnOnce(&mut Self) -> Answer<T>) -> Option<T> {
        ask(self).inspect_err(|_| self.undo_changes()).ok()
    }

    /// For a question that changes what it asks about.
    pub fn experiment<T>(&mut self, ask: impl FnOnce(&mut Self) -> Answer<T>) -> Option<T> {
        let answer = ask(self).ok();
        self.undo_changes();
        answer
    }

    /// Where the object of a handle is. The copy must have touched it.
    pub fn object(&mut self, handle: Handle) -> Answer<Address> {
        match self.constants.family {
            Family::Mpich => self.pools.object(self.sandbox, handle.0 as u32),
            Family::Standard | Family::OpenMpi => Some(Address(handle.0)),
        }
        .ok_or(Stop::Crashed)
    }

    /// It is known only where objects lie in pools.
    pub fn object_size(&mut self, handle: Handle) -> Option<u64> {
        let is_pooled = self.constants.family == Family::Mpich;
        Some(
            is_pooled
                .then(|| self.pools.block(self.sandbox, handle.0 as u32))??
                .object_bytes,
        )
    }

    /// The handle of the object at `address`, if it is one.
    pub fn handle_of(&mut self, address: Address) -> Answer<Handle> {
        match self.constants.family {
            Family::Mpich => self.handle(address),
            Family::Standard | Family::OpenMpi => Ok(Handle(address.0)),
        }
    }
}
