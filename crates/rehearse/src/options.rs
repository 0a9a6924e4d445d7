use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use muster_model::{Behaviour, Quantity};
use serde::Serialize;

use crate::requirement::Requirement;

pub const MOST_NODES: u32 = 5_000;
const LONGEST_TIME: Duration = Duration::from_secs(24 * 3600);

/// What the manifests do not say.
#[derive(Clone, Debug, Default, Args)]
pub struct Options {
    /// How many nodes there are [default: 3, or as many as hold every pod twice]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_NODES as i64), help_heading = "The cluster")]
    pub nodes: Option<u32>,
    /// How many zones the nodes are spread over [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_NODES as i64), help_heading = "The cluster")]
    pub zones: Option<u32>,
    /// The CPU that each node offers to pods [default: 32]
    #[arg(long, value_name = "CORES", value_parser = amount, help_heading = "The cluster")]
    pub node_cpu: Option<Quantity>,
    /// The memory that each node offers to pods [default: 128Gi]
    #[arg(long, value_name = "BYTES", value_parser = amount, help_heading = "The cluster")]
    pub node_memory: Option<Quantity>,
    /// Whose behaviour to play [default: what --live finds, or kubernetes]
    #[arg(long = "as", value_name = "PLATFORM", help_heading = "The cluster")]
    pub platform: Option<Platform>,

    /// From a container's start until it serves, such as 10s [default: 0, or as observed with --live]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "The app")]
    pub startup: Option<Duration>,
    /// From the stop signal until a container exits [default: 0]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "The app")]
    pub shutdown: Option<Duration>,
    /// How long a pod takes to pull its images [default: 0, or as observed with --live]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "The app")]
    pub pull: Option<Duration>,
    /// How long a pod takes to mount its volumes [default: 0, or as observed with --live]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "The app")]
    pub mount: Option<Duration>,
    /// Requests a second that each workload gets
    #[arg(long, value_name = "N", value_parser = rate, requires = "pod_qps", help_heading = "The app")]
    pub qps: Option<f64>,
    /// Requests a second that one pod can serve; to an autoscaler, it then uses all the CPU that it requests
    #[arg(long, value_name = "N", value_parser = rate, requires = "qps", help_heading = "The app")]
    pub pod_qps: Option<f64>,

    /// What goes wrong during the rollout
    #[arg(long, help_heading = "The story")]
    pub fault: Option<Fault>,
    /// What to do once the rollout has ended, for the time to recover
    #[arg(long, value_name = "ACTION", help_heading = "The story")]
    pub then: Option<Sequel>,
    /// Exit with 1 unless this holds, such as 'available>=3'. Figures: available, serving, pods, seconds, outage,
    /// overlap, cpu, memory, findings
    #[arg(long, value_name = "CONDITION", value_delimiter = ',', help_heading = "The story")]
    pub require: Vec<Requirement>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    #[default]
    Kubernetes,
    Muster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// The new version starts, and never serves
    NeverReady,
    /// The new version's image does not exist
    BadImage,
    /// The node with the most pods dies
    NodeLoss,
    /// The zone with the most pods dies
    ZoneLoss,
    /// The node with the most pods is drained
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sequel {
    /// As `kubectl rollout undo`
    Undo,
}

impl Platform {
    pub(crate) fn behaviour(self) -> Behaviour {
        match self {
            Self::Kubernetes => Behaviour::KUBERNETES,
            Self::Muster => Behaviour::MUSTER,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kubernetes => "Kubernetes",
            Self::Muster => "muster",
        }
    }
}

impl Fault {
    pub(crate) fn kills_nodes(self) -> bool {
        matches!(self, Self::NodeLoss | Self::ZoneLoss)
    }

    pub(crate) fn breaks_the_app(self) -> bool {
        matches!(self, Self::NeverReady | Self::BadImage)
    }
}

impl Options {
    /// How many pods the load keeps fully busy: 700 requests a second at 200 each need 3.5.
    pub(crate) fn demand(&self) -> Option<f64> {
        Some(self.qps? / self.pod_qps?)
    }
}

/// A bare number counts seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok()),
    };
    parsed.filter(|time| *time <= LONGEST_TIME).ok_or_else(|| "expected a time such as 10s or 1m30s, up to 24h".into())
}

pub(crate) fn rate(text: &str) -> Result<f64, String> {
    let parsed = text.parse().ok().filter(|rate| (1e-6..=1e12).contains(rate));
    parsed.ok_or_else(|| "expected a number above 0, up to 1e12".into())
}

fn amount(text: &str) -> Result<Quantity, String> {
    let parsed = text.parse().ok().filter(|amount| *amount > Quantity::ZERO);
    parsed.ok_or_else(|| "expected a quantity above 0, such as 4, 3500m or 16Gi".into())
}
