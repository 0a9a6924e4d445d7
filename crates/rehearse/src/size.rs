//! `muster size`: how many replicas a load needs.

use std::fmt::{self, Display};

use clap::{Args, value_parser};
use muster_model::IntOrString;
use serde::Serialize;

use crate::options::{MOST_NODES, rate};
use crate::render::words::{counted, number};

#[derive(Clone, Debug, Args)]
pub struct Load {
    /// Requests a second at the peak
    #[arg(long, value_name = "N", value_parser = rate)]
    pub qps: f64,
    /// Requests a second that one pod can serve at most
    #[arg(long, value_name = "N", value_parser = rate)]
    pub pod_qps: f64,
    /// How busy a pod may be, as 0.7 or 70%
    #[arg(long, value_name = "SHARE", default_value = "0.7", value_parser = |text: &str| share(text, 0.01, 1.0))]
    pub utilization: f64,
    /// Replicas to add for growth and bursts, as 0.25 or 25%
    #[arg(long, value_name = "SHARE", default_value = "0.25", value_parser = |text: &str| share(text, 0.0, 10.0))]
    pub headroom: f64,
    /// How many zones the replicas are spread over
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=MOST_NODES as i64))]
    pub zones: u32,
    /// The rollout's maxUnavailable, as 1 or 25%
    #[arg(long, value_name = "PODS", default_value = "25%", value_parser = pods_or_percent)]
    pub max_unavailable: IntOrString,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub minimum: i64,
    pub recommended: i64,
    pub per_zone: i64,
    pub after_zone_loss: i64,
    pub after_zone_loss_in_rollout: i64,
    /// Requests a second that those last can serve at most.
    pub worst_case_qps: f64,
    pub carries_worst_case: bool,
    #[serde(skip)]
    load: Load,
}

fn share(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let parsed = text.strip_suffix('%').map_or(text.parse(), |percent| percent.parse().map(|own: f64| own / 100.0));
    let range = || format!("expected {least} to {most}, or {}% to {}%", least * 100.0, most * 100.0);
    parsed.ok().filter(|own| (least..=most).contains(own)).ok_or_else(range)
}

fn pods_or_percent(text: &str) -> Result<IntOrString, String> {
    match text.strip_suffix('%').map_or(text.parse::<u16>(), str::parse) {
        Ok(percent @ ..=100) if text.ends_with('%') => Ok(IntOrString::String(format!("{percent}%").into())),
        Ok(pods) if !text.ends_with('%') => Ok(IntOrString::Int(pods.into())),
        _ => Err("expected a number of pods, or 0% to 100%".into()),
    }
}

/// Rounds up, but not for the last digit of a float: 10 × 1.1 makes 11 pods, not 12.
pub(crate) fn at_least(pods: f64) -> i64 {
    (pods * (1.0 - 1e-12)).ceil().clamp(1.0, 1e15) as i64
}

impl Load {
    /// 1,000 requests a second, on pods that serve 200 and may be 70% busy, need 1000 / 140, so 8. A quarter more is
    /// 10, and 12 divide among 3 zones. A lost zone takes 4, and a rollout may have 3 of the others down: 5 are left.
    pub fn size(&self) -> Size {
        let minimum = at_least(self.qps / (self.pod_qps * self.utilization));
        let per_zone = at_least(at_least(minimum as f64 * (1.0 + self.headroom)) as f64 / f64::from(self.zones));
        let recommended = per_zone * i64::from(self.zones);
        let after_zone_loss = recommended - per_zone;
        let left = (after_zone_loss - self.max_unavailable.of_rounded_down(recommended)).max(0);
        Size {
            minimum,
            recommended,
            per_zone,
            after_zone_loss,
            after_zone_loss_in_rollout: left,
            worst_case_qps: left as f64 * self.pod_qps,
            carries_worst_case: left >= at_least(self.qps / self.pod_qps),
            load: self.clone(),
        }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { qps, pod_qps, headroom, zones, max_unavailable, .. } = &self.load;
        let spread = if *zones > 1 { format!(": {} in each of {zones} zones", self.per_zone) } else { String::new() };
        writeln!(f, "Run {}{spread}.\n", counted(self.recommended, "replica"))?;
        let rows = [
            ("minimum".into(), self.minimum),
            (format!("with {}% headroom, in whole zones", number(headroom * 100.0)), self.recommended),
            ("after losing a zone".into(), self.after_zone_loss),
            (format!("… in mid-rollout, at maxUnavailable {max_unavailable}"), self.after_zone_loss_in_rollout),
        ];
        for (case, pods) in rows {
            let busy = match pods {
                0 => "nothing serves".into(),
                _ => format!("{:.0}% busy", 100.0 * qps / (pods as f64 * pod_qps)),
            };
            writeln!(f, "  {case:<42}{pods:>6}   {busy}")?;
        }
        if !self.carries_worst_case {
            let (left, qps) = (number(self.worst_case_qps), number(*qps));
            writeln!(
                f,
                "\nThat leaves room for {left} of the {qps} requests a second. Add zones or headroom, or lower maxUnavailable."
            )?;
        }
        Ok(())
    }
}
