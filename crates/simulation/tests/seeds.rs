use muster_simulation::{failures, run};

#[test]
fn every_seed_keeps_the_invariants_and_converges() {
    if let Some(failed) = failures(0..200, 1).pop() {
        panic!("{}seed {}: {}", failed.trace, failed.seed, failed.violation.unwrap_or_default());
    }
}

/// A release is aborted just after its config has stopped being versioned.
#[test]
fn a_rollback_to_a_revision_with_pinned_config_does_not_loop() {
    assert_eq!(run(4389).violation, None);
}

#[test]
fn one_seed_gives_one_trace() {
    let traces = || (0..8).map(|seed| run(seed).trace).collect::<Vec<_>>();
    let first = traces();
    assert_eq!(first, traces());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
