//! Times `stacks`, `attach` and `show` against their yardsticks, as ratios. See `docs/contributing/benchmarks.md`.

mod bare;
mod cores;
mod cost;
mod debug_info;
mod growth;
mod no_table;
mod open_mpi;

use std::process::ExitCode;

const ROUNDS: usize = 7;

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

struct Ratio {
    name: &'static str,
    value: f64,
    bound: Bound,
}

impl Ratio {
    fn new(name: &'static str, value: f64, bound: Bound) -> Self {
        Self { name, value, bound }
    }

    /// Prints it, and tells whether it is within its bound.
    fn judge(&self) -> bool {
        let Self { name, value, bound } = *self;
        let (words, limit, is_met) = match bound {
            Bound::AtLeast(limit) => ("at least", limit, value >= limit),
            Bound::AtMost(limit) => ("at most", limit, value <= limit),
        };
        let result = if is_met { "met" } else { "MISSED" };
        println!("{name:<44} {value:>6.2}  {words:<8} {limit:<4} {result}");
        is_met
    }
}

type Part = fn() -> Vec<Ratio>;

fn main() -> ExitCode {
    testkit::leave_sessions_alone();
    let parts: [(&str, Part); 5] = [
        ("open-mpi", open_mpi::measure),
        ("no-table", no_table::measure),
        ("growth", growth::measure),
        ("debug-info", debug_info::measure),
        ("cores", cores::measure),
    ];
    let wanted = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let chosen = parts
        .iter()
        .filter(|(name, _)| wanted.as_ref().is_none_or(|it| name.contains(it)));
    let ratios: Vec<Ratio> = chosen.flat_map(|(_, part)| part()).collect();
    println!();
    let missed = ratios.iter().filter(|ratio| !ratio.judge()).count();
    ExitCode::from(u8::from(missed > 0))
}
