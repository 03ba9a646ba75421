//! A process's use of processors and memory.

use std::time::{Duration, SystemTime};

use procfs::process::Stat;
use snapshot::{Rank, Vitals};

/// The kernel counts in ticks of 10 ms, which say little of a shorter time.
const SHORTEST_SPAN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Meter {
    /// The share of a processor is measured from here.
    first: Option<Reading>,
    last: Option<Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    at: SystemTime,
    state: char,
    started_after_boot: Duration,
    cpu: Duration,
    resident_kib: u64,
    virtual_kib: u64,
}

impl Meter {
    pub fn note(&mut self, stat: Option<&Stat>) {
        let time = |ticks: u64| Duration::from_secs(ticks) / procfs::ticks_per_second() as u32;
        self.last = stat.map(|stat| Reading {
            at: SystemTime::now(),
            state: stat.state,
            started_after_boot: time(stat.starttime),
            cpu: time(stat.utime + stat.stime),
            resident_kib: stat.rss * (procfs::page_size() >> 10),
            virtual_kib: stat.vsize >> 10,
        });
        self.first = self.first.or(self.last);
    }

    /// Measures from the latest reading on.
    pub fn restart(&mut self) {
        self.first = self.last;
    }

    pub fn started_after_boot(&self) -> Option<Duration> {
        Some(self.first?.started_after_boot)
    }

    pub fn vitals(&self, rank: Rank, booted: SystemTime) -> Option<Vitals> {
        let (first, last) = (self.first?, self.last?);
        let since = |time| last.at.duration_since(time).unwrap_or_default();
        let (cpu, span) = match since(first.at) {
            span if span >= SHORTEST_SPAN => (last.cpu.saturating_sub(first.cpu), span),
            _ => (last.cpu, since(booted + last.started_after_boot)),
        };
        Some(Vitals {
            rank,
            state: last.state,
            cpu_ms: last.cpu.as_millis() as u64,
            cpu_percent: (100.0 * cpu.div_duration_f64(span.max(SHORTEST_SPAN))).round() as u32,
            resident_kib: last.resident_kib,
            virtual_kib: last.virtual_kib,
        })
    }
}
