//! How far a rollout has come, and what holds it up: the logic of `muster watch` and `muster why`.
//!
//! It reads only what Kubernetes publishes too, plus a RolloutPolicy if there is one. Nothing here does I/O.

mod picture;
mod seen;
#[cfg(test)]
mod tests;
mod why;
mod workload;

pub use picture::Picture;
pub use why::{Finding, why};
pub use workload::{Outcome, Workload, policy_of, selector_of};

/// Text from a cluster on one line, without anything that a terminal would obey.
pub fn plain(text: &str) -> String {
    let steers = |it: char| it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace(steers, "\u{fffd}")
}
