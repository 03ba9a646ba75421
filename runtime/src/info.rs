//! Info objects and their handles. They work before `MPI_Init` and after `MPI_Finalize`.

use std::env;
use std::sync::{LazyLock, Mutex};

use slab::Slab;

use crate::abi::InfoHandle;
use crate::error::{Class, Error, Result};
use crate::system;
use crate::world::lock;
use ledger::launch::SIZE_VARIABLE;

const ENV: InfoHandle = InfoHandle(0x131);

/// With its NUL.
pub const MAX_KEY: usize = 256;
pub const MAX_VALUE: usize = 1024;

/// Keys with their values, in the order in which they were first set.
#[derive(Clone, Default)]
pub struct Info(Vec<(String, String)>);

static MADE: Mutex<Slab<Info>> = Mutex::new(Slab::new());
static ENVIRONMENT: LazyLock<Info> = LazyLock::new(Info::environment);

impl Info {
    /// How the process was started.
    pub fn environment() -> Self {
        let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
        let (command, arguments) = (words.next(), words.collect::<Vec<_>>().join(" "));
        let folder = env::current_dir().map(|path| path.display().to_string());
        let size = env::var(SIZE_VARIABLE).unwrap_or_else(|_| "1".into());
        let facts = [
            ("command", command.unwrap_or_default()),
            ("argv", arguments),
            ("maxprocs", size),
            ("host", system::host_name()),
            ("arch", env::consts::ARCH.into()),
            ("wdir", folder.unwrap_or_default()),
        ];
        let known = facts.into_iter();
        let known = known.filter(|(_, value)| (1..MAX_VALUE).contains(&value.len()));
        Self(known.map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn add(self) -> InfoHandle {
        InfoHandle::from_key(lock(&MADE).insert(self))
    }

    pub fn read<T>(handle: InfoHandle, reader: impl FnOnce(&Self) -> T) -> Result<T> {
        match handle {
            ENV => Ok(reader(&ENVIRONMENT)),
            _ => Self::change(handle, |info| Ok(reader(info))),
        }
    }

    pub fn change<T>(handle: InfoHandle, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut made = lock(&MADE);
        let info = handle.key().and_then(|key| made.get_mut(key));
        change(info.ok_or_else(|| not_made(handle))?)
    }

    pub fn free(handle: InfoHandle) -> Result {
        let info = handle.key().and_then(|key| lock(&MADE).try_remove(key));
        info.map(drop).ok_or_else(|| not_made(handle))
    }

    /// Checks an argument that gives hints, none of which the library follows.
    pub fn check_hints(handle: InfoHandle) -> Result {
        match handle {
            InfoHandle::NULL => Ok(()),
            _ => Self::read(handle, |_| ()),
        }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.place_of(key).map(|place| self.0[place].1.as_str())
    }

    pub fn set(&mut self, key: String, value: String) {
        match self.place_of(&key) {
            Some(place) => self.0[place].1 = value,
            None => self.0.push((key, value)),
        }
    }

    pub fn delete(&mut self, key: &str) -> Result {
        let absent = || Class::InfoNoKey.because(format!("key {key:?} is not set"));
        self.0.remove(self.place_of(key).ok_or_else(absent)?);
        Ok(())
    }

    fn place_of(&self, key: &str) -> Option<usize> {
        self.keys().position(|it| it == key)
    }
}

fn not_made(handle: InfoHandle) -> Error {
    Class::Info.because(match handle {
        InfoHandle::NULL => "the info is MPI_INFO_NULL",
        ENV => "MPI_INFO_ENV cannot be changed or freed",
        _ => "the info was freed or never made",
    })
}
