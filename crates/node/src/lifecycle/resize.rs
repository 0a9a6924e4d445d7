//! Getting the node's consent to a pod's new size. Each container then applies its own share.

use std::time::Duration;

use muster_model::Time;

use super::Lifecycle;
use super::turn::{NEVER, Turn};
use crate::protocol::{Action, Refusal};

const RETRY: Duration = Duration::from_secs(5);

pub(super) enum Sizing {
    Settled,
    /// `outdated`: the spec has changed again since the question was put.
    Asked {
        outdated: bool,
        refusal: Option<Box<Refusal>>,
    },
    Refused {
        refusal: Box<Refusal>,
        retry_at: Time,
    },
    Applying,
}

impl Sizing {
    pub fn spec_changed(&mut self) {
        match self {
            Self::Asked { outdated, .. } => *outdated = true,
            Self::Refused { .. } => *self = Self::Settled,
            Self::Settled | Self::Applying => {}
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Asked { refusal, .. } => refusal.as_deref(),
            Self::Refused { refusal, .. } => Some(refusal),
            Self::Settled | Self::Applying => None,
        }
    }
}

impl Lifecycle {
    pub(super) fn resize(&mut self, turn: &mut Turn) {
        let wanted = self.each().any(|(container, spec)| container.resources != spec.resources);
        let ask = match self.sizing {
            Sizing::Settled | Sizing::Applying => wanted,
            Sizing::Refused { retry_at, .. } => turn.reached(retry_at),
            Sizing::Asked { .. } => false,
        };
        if ask {
            self.sizing = Sizing::Asked { outdated: false, refusal: self.sizing.refusal().cloned().map(Box::new) };
            turn.act(Action::Reserve);
        } else if matches!(self.sizing, Sizing::Applying) && !self.is_resizing() {
            self.sizing = Sizing::Settled;
            turn.normal(None, "ResizeCompleted", "Pod resize completed");
        }
    }

    /// Whether a running container has yet to get what is set aside for it.
    pub(super) fn is_resizing(&self) -> bool {
        self.containers.iter().any(|container| container.run().is_some_and(|run| run.resources != container.resources))
    }

    pub(super) fn resize_answered(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        let Sizing::Asked { outdated, .. } = self.sizing else { return };
        self.sizing = match result {
            _ if outdated => Sizing::Settled,
            Ok(()) => {
                for (container, spec) in self.containers.iter_mut().zip(&self.spec.containers) {
                    container.resources = spec.resources.clone();
                }
                Sizing::Applying
            }
            Err(refusal) => {
                let retry_at = if refusal.hopeless { NEVER } else { turn.now + RETRY };
                Sizing::Refused { refusal: Box::new(refusal), retry_at }
            }
        };
    }
}
