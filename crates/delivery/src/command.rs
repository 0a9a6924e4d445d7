//! How a user steers a release: an annotation on the policy, which the planner obeys and removes.

use muster_model::Object;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::policy::{Reason, Status};

pub const COMMAND_ANNOTATION: &str = "muster.dev/command";

/// Names the release and the step that the user saw, so that a late or repeated command moves no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub verb: Verb,
    pub release: i64,
    pub step: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    EndPause,
    GoOnWithoutData,
    SkipSteps,
    Abort,
}

impl Command {
    /// Ends what the release waits for, or with `full` all its steps. The error says why that cannot be done.
    pub fn promote(status: &Status, full: bool) -> Result<Self, String> {
        let Some(release) = status.candidate() else {
            return Err(match status.release.as_ref().and_then(|release| release.aborted_because.as_ref()) {
                Some(cause) => format!("the release was aborted ({cause}); `kubectl rollout restart` tries it again"),
                None => format!("no release is under way: {}", status.message),
            });
        };
        let verb = match status.reason {
            _ if full => Verb::SkipSteps,
            Reason::AwaitingApproval | Reason::AwaitingTime => Verb::EndPause,
            Reason::AwaitingData => Verb::GoOnWithoutData,
            _ => return Err(format!("the release is not at a pause: {}; --full skips all steps", status.message)),
        };
        Ok(Self { verb, release: release.id, step: release.step })
    }

    pub fn abort(status: &Status) -> Result<Self, String> {
        let release = status.release.as_ref().ok_or("no release is under way; `kubectl rollout undo` goes back")?;
        Ok(Self { verb: Verb::Abort, release: release.id, step: release.step })
    }

    /// A merge patch for the policy.
    pub fn patch(self) -> Value {
        json!({"metadata": {"annotations": {COMMAND_ANNOTATION: json!(self).to_string()}}})
    }

    pub(crate) fn on(policy: &Object) -> Option<Self> {
        serde_json::from_str(policy.meta.annotations.get(COMMAND_ANNOTATION)?).ok()
    }
}
