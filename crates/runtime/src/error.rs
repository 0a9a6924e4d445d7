use serde::{Deserialize, Serialize};

/// One line with the cause, fit for an event or a container's status.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// No such sandbox or container, or it no longer runs.
    NotFound,
    /// A sysctl that is not safe: `SysctlForbidden`.
    Forbidden,
    /// The spec cannot be met (root under `non_root`, a bad `sub_path`, no command): `CreateContainerConfigError`.
    Config,
    /// The process could not be started, as when its program is missing: `StartError`, exit code 128.
    Start,
    /// The machine failed, as on a full disk. Worth another try.
    System,
}

pub type Result<T> = std::result::Result<T, Error>;

impl ErrorKind {
    pub(crate) fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }

    /// Keeps the kind of an error that already has one.
    pub(crate) fn wrap(self, error: anyhow::Error) -> Error {
        error.downcast_ref::<Error>().map_or(self, |cause| cause.kind).because(format!("{error:#}"))
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        ErrorKind::System.wrap(error)
    }
}
