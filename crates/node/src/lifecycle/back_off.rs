use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(300);

/// Counts failures in a row.
#[derive(Clone, Copy, Default)]
pub(super) struct BackOff(pub u32);

impl BackOff {
    /// From a first delay of 10 s: 10, 20, 40, 80, 160, 300, 300.
    pub fn next(&mut self, first: Duration) -> Duration {
        let delay = first.saturating_mul(1 << self.0.min(16)).min(LONGEST);
        self.0 = self.0.saturating_add(1);
        delay
    }
}
