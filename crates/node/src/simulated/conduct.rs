//! How a simulated container behaves.

use std::time::Duration;

use muster_model::{Quantity, Ref, Time};

use crate::spec::{Container, Role};

const PREFIX: &str = "muster.dev/simulate-";

/// A container that is about to be pulled or started.
pub struct Launch<'a> {
    pub pod: &'a Ref,
    pub container: &'a Container,
    /// The restart count that it will have.
    pub attempt: u32,
    pub now: Time,
}

/// The default starts at once, serves for ever and stops at once. An init container without `exit` succeeds after
/// `start_time`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conduct {
    /// Zero: the node has the image. Otherwise each pod pulls it, before its container's first run.
    pub pull_time: Duration,
    pub bad_image: bool,
    /// From the start of the process until it listens and passes its probes.
    pub start_time: Duration,
    /// Passes startup and liveness probes, but never a readiness probe, and never listens.
    pub never_ready: bool,
    /// From this long after its start, it fails every probe and serves nothing.
    pub hangs_after: Option<Duration>,
    /// It exits by itself after this long, with this code.
    pub exit: Option<(Duration, i32)>,
    /// How long its exec and HTTP hooks take.
    pub hook_time: Duration,
    /// How long the requests last that are open when it leaves the traffic.
    pub drain_time: Duration,
    /// From the stop signal to its exit.
    pub stop_time: Duration,
    pub cpu: Quantity,
    pub memory: Quantity,
}

impl Conduct {
    /// Reads the `muster.dev/simulate-*` annotations, which speak of the pod's app containers.
    pub fn annotated(launch: &Launch) -> Self {
        if launch.container.role != Role::App {
            return Self::default();
        }
        let text = |name: &str| launch.pod.meta.annotations.get(&format!("{PREFIX}{name}"));
        let time = |name| text(name).and_then(duration);
        let amount = |name| text(name).and_then(|text| text.parse().ok()).unwrap_or_default();
        let failure = text("failure");
        let code = text("exit-code").and_then(|text| text.parse().ok()).or((failure == Some("crash")).then_some(1));
        let run_time = time("run-time");
        Self {
            pull_time: time("pull-time").unwrap_or_default(),
            bad_image: failure == Some("bad-image"),
            start_time: time("start-time").unwrap_or_default(),
            never_ready: failure == Some("never-ready"),
            hangs_after: (failure == Some("hang")).then(|| run_time.unwrap_or_default()),
            exit: (failure != Some("hang") && (code.is_some() || run_time.is_some()))
                .then(|| (run_time.unwrap_or_default(), code.unwrap_or(0))),
            hook_time: time("hook-time").unwrap_or_default(),
            drain_time: time("drain-time").unwrap_or_default(),
            stop_time: time("stop-time").unwrap_or_default(),
            cpu: amount("cpu"),
            memory: amount("memory"),
        }
    }
}

/// What is wrong with each annotation that [`Conduct::annotated`] ignores.
pub(super) fn complaints(pod: &Ref) -> impl Iterator<Item = String> {
    pod.meta.annotations.iter().filter_map(|(key, value)| {
        let (fits, expected) = match key.strip_prefix(PREFIX)? {
            "pull-time" | "start-time" | "run-time" | "hook-time" | "drain-time" | "stop-time" => {
                (duration(value).is_some(), "a duration such as 500ms or 1m30s")
            }
            "failure" => (
                matches!(value, "never-ready" | "crash" | "bad-image" | "hang"),
                "never-ready, crash, bad-image or hang",
            ),
            "exit-code" => (value.parse::<i32>().is_ok(), "a whole number"),
            "cpu" | "memory" => (value.parse::<Quantity>().is_ok(), "a quantity"),
            _ => return Some(format!("{key} is not a known annotation")),
        };
        (!fits).then(|| format!("{key} is {value:?}, and should be {expected}"))
    })
}

fn duration(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}
