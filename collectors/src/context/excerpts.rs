//! Reads the lines around call sites from a file that a target has named.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use snapshot::Excerpt;

use crate::name_patterns;

const LINES_EACH_SIDE: usize = 3;
const LONGEST_LINE: usize = 200;
const LARGEST_FILE: u64 = 8 << 20;

/// Reports are passed on, so debug information must not be able to put a key or password in one.
const SOURCE_EXTENSIONS: &str = "c h i cc cp cpp cxx c++ hh hpp hxx h++ icc inc inl ipp tcc tpp \
    txx cu cuh hip f for ftn fpp fypp f77 f90 f95 f03 f08 f18 h90 cuf py pyx pxi rs go jl d zig";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WantedFile {
    pub lines: BTreeSet<u32>,
    /// When the oldest binary that names the file was written. For Python, as `started`.
    pub built: SystemTime,
    /// When the job started.
    pub started: SystemTime,
}

/// An excerpt for each wanted line, unless the file may differ from what the job was made from.
pub(super) fn read(path: &Path, name: &str, wanted: &WantedFile) -> Option<Vec<Excerpt>> {
    let text = String::from_utf8_lossy(&contents(path, wanted)?).into_owned();
    let text = text.replace("\r\n", "\n");
    let lines = text.trim_start_matches('\u{feff}');
    let lines: Vec<_> = lines.split_terminator(['\n', '\r']).collect();
    let around = |&line: &u32| {
        let index = (line as usize)
            .checked_sub(1)
            .filter(|&it| it < lines.len())?;
        let first = index.saturating_sub(LINES_EACH_SIDE);
        let shown = lines[first..lines.len().min(index + LINES_EACH_SIDE + 1)].iter();
        Some(Excerpt {
            file: name.to_owned(),
            first_line: first as u32 + 1,
            lines: shown.map(|line| shorten(line)).collect(),
        })
    };
    wanted.lines.iter().map(around).collect()
}

fn contents(path: &Path, wanted: &WantedFile) -> Option<Vec<u8>> {
    // Merely opening a device or a FIFO has effects.
    path.is_file().then_some(())?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let facts = file.metadata().ok()?;
    let is_unchanged =
        facts.modified().ok()? <= wanted.built && changed_at(&facts) <= wanted.started;
    (facts.is_file() && facts.len() <= LARGEST_FILE && is_unchanged).then_some(())?;
    let real_path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let extension = real_path.extension().unwrap_or_default().to_string_lossy();
    let mut bytes = Vec::new();
    file.take(facts.len()).read_to_end(&mut bytes).ok()?;
    let is_source = name_patterns::matches(SOURCE_EXTENSIONS, &extension.to_lowercase());
    (is_source || bytes.starts_with(b"#!")).then_some(bytes)
}

/// Unlike the time of modification, this also shows that an older file was moved into place.
pub(super) fn changed_at(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

fn shorten(line: &str) -> String {
    match line.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(line: u32) -> WantedFile {
        let later = SystemTime::now() + Duration::from_secs(60);
        WantedFile {
            lines: [line].into(),
            built: later,
            started: later,
        }
    }

    #[test]
    fn any_line_ends_and_bytes_are_read() {
        let file = tempfile::NamedTempFile::with_suffix(".F90").unwrap();
        let long = "é".repeat(300);
        let text = [b"\xef\xbb\xbfa\r\nb\xff\rc\n\n", long.as_bytes(), b"\nf\n"];
        std::fs::write(&file, text.concat()).unwrap();
        let found = read(file.path(), "x", &wanted(2)).unwrap().remove(0);
        let cut = "é".repeat(200) + "…";
        assert_eq!(found.lines, ["a", "b\u{fffd}", "c", "", &cut]);
        assert_eq!(read(file.path(), "x", &wanted(6)).unwrap()[0].first_line, 3);
        assert_eq!(read(file.path(), "x", &wanted(7)), None);
    }

    #[test]
    fn what_is_not_the_jobs_source_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        for name in ["good.c", "notes", "large.c"] {
            std::fs::write(path(name), "text\n").unwrap();
        }
        let large = File::options().write(true).open(path("large.c")).unwrap();
        large.set_len(LARGEST_FILE + 1).unwrap();
        std::os::unix::fs::symlink("notes", path("link.c")).unwrap();
        nix::unistd::mkfifo(&path("fifo.c"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        for name in ["notes", "large.c", "link.c", "fifo.c", "absent.c"] {
            assert_eq!(read(&path(name), name, &wanted(1)), None, "{name}");
        }
        assert!(read(&path("good.c"), "x", &wanted(1)).is_some());
        let (mut edited, mut replaced) = (wanted(1), wanted(1));
        edited.built = SystemTime::UNIX_EPOCH;
        replaced.started = SystemTime::UNIX_EPOCH;
        assert_eq!(read(&path("good.c"), "x", &edited), None);
        assert_eq!(read(&path("good.c"), "x", &replaced), None);
    }
}
