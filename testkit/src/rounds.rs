//! What the benchmarks that compare two things share.

/// Measures both in each round. They take turns at going first, so that a drift in the machine
/// falls on both.
pub fn in_turns<T>(rounds: usize, one: impl Fn() -> T, other: impl Fn() -> T) -> (Vec<T>, Vec<T>) {
    let round = |number: usize| {
        if number.is_multiple_of(2) {
            (one(), other())
        } else {
            let second = other();
            (one(), second)
        }
    };
    (0..rounds).map(round).unzip()
}

/// Prints the median and the range, and gives the median.
pub fn summarize(name: &str, unit: &str, mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    let (least, median, most) = (times[0], times[times.len() / 2], times[times.len() - 1]);
    println!("  {name:<20} median {median:.2} {unit} (from {least:.2} to {most:.2})");
    median
}
