use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Runs seeds of the simulation. Prints the trace of a single seed, or of the first that fails.
#[derive(Parser)]
struct Arguments {
    /// The first seed
    first: u64,
    /// How many seeds to run
    #[arg(default_value_t = 1)]
    count: u64,
}

const MOST_FAILURES: usize = 20;

fn main() -> io::Result<ExitCode> {
    let Arguments { first, count } = Arguments::parse();
    let runs = match count {
        1 => vec![muster_simulation::run(first)],
        _ => muster_simulation::failures(first..first.saturating_add(count), MOST_FAILURES),
    };
    let mut out = io::stdout().lock();
    out.write_all(runs.first().map_or("", |run| &run.trace).as_bytes())?;
    let violations: Vec<_> = runs.iter().filter_map(|run| Some((run.seed, run.violation.as_ref()?))).collect();
    for (seed, violation) in &violations {
        writeln!(out, "seed {seed}: {violation}")?;
    }
    if !violations.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    writeln!(out, "passed: {count} from seed {first}")?;
    Ok(ExitCode::SUCCESS)
}
