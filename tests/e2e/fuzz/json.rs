//! Mutation that leaves JSON valid, and mostly leaves it a report.

use fastrand::Rng;
use serde_json::{Value, json};
use snapshot::{Rank, RankSet};

use super::schema::Schema;

const NUMBERS: [i128; 15] = [
    -1,
    i32::MIN as i128,
    255,
    65_535,
    100_000,
    (1 << 24) - 1,
    1 << 24,
    (1 << 24) + 1,
    i32::MAX as i128,
    u32::MAX as i128 - 1,
    u32::MAX as i128,
    1 << 32,
    i64::MAX as i128,
    u64::MAX as i128 - 1,
    u64::MAX as i128,
];

const WIDE_SETS: [&str; 6] = [
    "0-99",
    "0-99999",
    "1-16777215",
    "16777215",
    "0-4294967295",
    "4294967295",
];

const CALLS: &str = "Allreduce Barrier Bcast Comm_dup File_sync Finalize Gather Ibarrier Init Iprobe \
    Probe Recv Scan Send Sendrecv Test Testany Wait Waitall Waitany Win_lock Win_wait";

const TEXTS: [&str; 16] = [
    "",
    " ",
    "main",
    "/",
    "/src/app.c",
    "é世界\u{202e}👍\u{301}",
    "\0\u{1b}[2J\r\n\t\u{ffff}",
    "</script><!--]]>&\"'\\`|",
    "node0",
    "a@",
    "/home/u/",
    "on a.b.c, it belongs to another user, x;",
    "hosts a, b gave no usable answer (",
    "::1",
    "1970-01-01T00:00:00Z",
    "9999-12-31T23:59:59Z",
];

/// The keys under which a text is a set of ranks.
const SET_KEYS: &str = "access culprits exposure first_group fixed_peers found members ranks";

pub fn number(rng: &mut Rng) -> i128 {
    match rng.u8(..4) {
        0 => NUMBERS[rng.usize(..NUMBERS.len())],
        _ => rng.i128(0..5),
    }
}

pub fn text(key: &str, rng: &mut Rng) -> String {
    let any = TEXTS[rng.usize(..TEXTS.len())];
    match (SET_KEYS.split(' ').any(|it| it == key), rng.u8(..8)) {
        (true, 0) => WIDE_SETS[rng.usize(..WIDE_SETS.len())].to_owned(),
        (true, _) => RankSet::from_iter((0..4).map(Rank).filter(|_| rng.bool())).to_string(),
        (false, 0) => any.repeat(rng.usize(..100_000) / any.len().max(1)),
        (false, 1..5) if matches!(key, "name" | "call") => {
            let calls: Vec<_> = CALLS.split_whitespace().collect();
            format!("MPI_{}", calls[rng.usize(..calls.len())])
        }
        (false, _) => any.to_owned(),
    }
}

/// The JSON pointer of every value.
fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => (items.iter().zip(0..))
            .for_each(|(item, index): (_, usize)| pointers(item, format!("{own}/{index}"), all)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            let key = key.replace('~', "~0").replace('/', "~1");
            pointers(field, format!("{own}/{key}"), all);
        }),
        _ => {}
    }
    all.push(own);
}

/// The name of the field that a value is, or is listed in.
fn key_of(pointer: &str) -> &str {
    let mut parts = pointer.rsplit('/');
    (parts.find(|part| part.parse::<usize>().is_err())).unwrap_or_default()
}

pub fn mutate(document: &mut Value, schema: &Schema, rng: &mut Rng) {
    let mut all = Vec::new();
    pointers(document, String::new(), &mut all);
    let count = rng.usize(1..7);
    for left in (0..count).rev() {
        // What a rank does reaches the most code.
        let choices = [(); 3].map(|()| &all[rng.usize(..all.len())]);
        let favoured = choices.iter().find(|it| it.contains("/ranks/"));
        let pointer = favoured.filter(|_| rng.bool()).unwrap_or(&choices[0]);
        let key = key_of(pointer);
        let kin: Vec<_> = all.iter().filter(|it| key_of(it) == key).collect();
        let other = document.pointer(kin[rng.usize(..kin.len())]).cloned();
        let Some(value) = document.pointer_mut(pointer) else {
            continue;
        };
        match (rng.u8(..40), value) {
            (0, value) => *value = Value::Null,
            (1, value) => (0..rng.u8(..200)).for_each(|_| *value = json!([value.take()])),
            (2..8, value) => *value = other.unwrap_or_default(),
            (_, Value::Bool(flag)) => *flag = !*flag,
            (_, value @ Value::Number(_)) => *value = json!(number(rng)),
            (_, Value::String(old)) if !schema.is_variant(old) => *old = text(key, rng),
            // Only the last may be huge, lest two multiply.
            (_, Value::Array(items)) if !items.is_empty() => mutate_list(items, left == 0, rng),
            (_, Value::Object(fields)) => schema.mutate(fields, None, rng),
            _ => {
                let (parent, _) = pointer.rsplit_once('/').unwrap_or_default();
                if let Some(Value::Object(fields)) = document.pointer_mut(parent) {
                    schema.mutate(fields, Some(key), rng);
                }
            }
        }
    }
}

fn mutate_list(items: &mut Vec<Value>, may_be_huge: bool, rng: &mut Rng) {
    let at = rng.usize(..items.len());
    match rng.u8(..6) {
        0 => items.clear(),
        1 => _ = items.remove(at),
        2 => rng.shuffle(items),
        3 if may_be_huge => {
            let copies = rng.usize(..100_000) / items[at].to_string().len().max(4);
            items.splice(at..at, vec![items[at].clone(); copies]);
        }
        _ => items.push(items[at].clone()),
    }
}
