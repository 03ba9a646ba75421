//! The ranks' use of processors and memory. It is saved as columns, so that no name is repeated for each rank.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Rank, RankSet};

/// What the kernel says of a rank's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vitals {
    pub rank: Rank,
    /// The letter that `ps` shows for the main thread.
    pub state: char,
    /// Processor time since it started.
    pub cpu_ms: u64,
    /// Of one processor: while it was watched, or since it started if there was one sample.
    pub cpu_percent: u32,
    pub resident_kib: u64,
    pub virtual_kib: u64,
}

/// What the kernel says of the ranks' processes. Each column has an entry for each of `ranks`, in
/// rank order.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Vitals")]
pub(crate) struct Columns {
    ranks: RankSet,
    /// The letters that `ps` shows for the main threads.
    state: String,
    /// Processor time since the start.
    cpu_ms: Vec<u64>,
    /// Of one processor: while the job was watched, or since its start if there was one sample.
    cpu_percent: Vec<u32>,
    resident_kib: Vec<u64>,
    virtual_kib: Vec<u64>,
}

pub(crate) fn serialize<S: Serializer>(all: &[Vitals], serializer: S) -> Result<S::Ok, S::Error> {
    let mut rows: Vec<_> = all.iter().collect();
    rows.sort_by_key(|row| row.rank);
    rows.dedup_by_key(|row| row.rank);
    let columns = Columns {
        ranks: rows.iter().map(|row| row.rank).collect(),
        state: rows.iter().map(|row| row.state).collect(),
        cpu_ms: rows.iter().map(|row| row.cpu_ms).collect(),
        cpu_percent: rows.iter().map(|row| row.cpu_percent).collect(),
        resident_kib: rows.iter().map(|row| row.resident_kib).collect(),
        virtual_kib: rows.iter().map(|row| row.virtual_kib).collect(),
    };
    columns.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Vitals>, D::Error> {
    let columns = Columns::deserialize(from)?;
    let lengths = [
        columns.state.chars().count(),
        columns.cpu_ms.len(),
        columns.cpu_percent.len(),
        columns.resident_kib.len(),
        columns.virtual_kib.len(),
    ];
    if lengths != [columns.ranks.len(); 5] {
        return Err(de::Error::custom(
            "the snapshot's `vitals` do not have one entry in each column for each of their ranks",
        ));
    }
    let rows = columns.ranks.iter().zip(columns.state.chars()).enumerate();
    let rows = rows.map(|(index, (rank, state))| Vitals {
        rank,
        state,
        cpu_ms: columns.cpu_ms[index],
        cpu_percent: columns.cpu_percent[index],
        resident_kib: columns.resident_kib[index],
        virtual_kib: columns.virtual_kib[index],
    });
    Ok(rows.collect())
}
