//! A rollout at one moment, as a frame for a terminal or as one line for a log.

use muster_delivery::policy::{Phase, Served, Status};
use muster_model::pod::{self, Health};

use crate::workload::{Outcome, Revision, Workload};
use crate::{plain, seen, why};

const MOST_ROWS: usize = 6;
const BAR_WIDTH: u64 = 20;
const MOST_NOTE_LINES: usize = 6;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

/// All of its text is already plain.
pub struct Picture {
    name: String,
    outcome: Outcome,
    /// Such as `Paused, step 2/5`.
    stage: String,
    progress: String,
    note: String,
    rows: Vec<Row>,
}

struct Row {
    number: i64,
    images: String,
    ready: u64,
    starting: u64,
    stopping: u64,
    restarts: u64,
    /// The percentage of traffic.
    share: u64,
    served: Option<Served>,
}

impl Row {
    fn of(revision: &Revision, policy: Option<&Status>) -> Self {
        let active = || revision.pods.iter().filter(|pod| pod::is_active(pod)).map(|pod| Health::of(pod));
        let ready = active().filter(|health| health.is_ready()).count() as u64;
        let containers = revision.pods.iter().take(1).flat_map(|pod| &seen::pod(pod).spec.containers);
        let mut served = policy.iter().flat_map(|it| &it.traffic).flat_map(|traffic| &traffic.revisions);
        Self {
            number: revision.number,
            images: plain(&containers.map(|container| container.image.as_str()).collect::<Vec<_>>().join(",")),
            ready,
            starting: active().count() as u64 - ready,
            stopping: revision.pods.iter().filter(|pod| pod::is_terminating(pod)).count() as u64,
            restarts: active().map(|health| u64::from(health.restarts)).sum(),
            share: 0,
            served: served.find(|served| served.pod_template_hash == revision.hash).cloned(),
        }
    }

    fn pods(&self) -> String {
        let others = [(self.starting, "unready"), (self.stopping, "stopping"), (self.restarts, "restarts")];
        let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        format!("{} ready{}", self.ready, others.collect::<String>())
    }

    fn errors(&self) -> Option<String> {
        let served = self.served.as_ref()?;
        Some(format!("{:.1}%", 100.0 * served.errors as f64 / served.requests.max(1) as f64))
    }

    fn cells(&self) -> [String; 7] {
        let filled = (self.share.min(100) * BAR_WIDTH).div_ceil(100) as usize;
        let bar = format!("{}{}", "█".repeat(filled), "░".repeat(BAR_WIDTH as usize - filled));
        let counted = |show: fn(&Served) -> String| self.served.as_ref().map(show).unwrap_or_default();
        [
            self.number.to_string(),
            self.pods(),
            format!("{bar} {:>3}%", self.share),
            counted(|served| served.requests.to_string()),
            self.errors().unwrap_or_default(),
            counted(|served| format!("{:.1} ms", served.p99_microseconds as f64 / 1000.0)),
            self.images.clone(),
        ]
    }
}

/// A policy's weight; or, where none steers the traffic, the share of ready pods.
fn share(revision: &Revision, row: &Row, all_ready: u64, policy: Option<&Status>) -> u64 {
    let Some(policy) = policy.filter(|it| it.routing.as_ref().is_some_and(|routing| !routing.services.is_empty()))
    else {
        return (100 * row.ready + all_ready / 2) / all_ready.max(1);
    };
    let weight = u64::from(policy.weight.min(100));
    match policy.release.as_ref().is_some_and(|release| release.pod_template_hash == revision.hash) {
        // The weight keeps its last value until the nodes confirm the switch, too.
        true if revision.hash == policy.stable => 100,
        true => weight,
        false if revision.hash == policy.stable && policy.release.is_none() => 100,
        false if revision.hash == policy.stable => 100 - weight,
        false => 0,
    }
}

impl Picture {
    pub fn of(workload: &Workload) -> Self {
        let (outcome, policy) = (workload.outcome(), workload.policy);
        let shown = workload.revisions.iter().filter(|it| it.pods.iter().any(|pod| !Health::of(pod).has_ended()));
        let mut rows: Vec<Row> = shown.clone().map(|revision| Row::of(revision, policy)).collect();
        let all_ready = rows.iter().map(|row| row.ready).sum();
        rows.iter_mut().zip(shown).for_each(|(row, revision)| row.share = share(revision, row, all_ready, policy));
        rows.truncate(MOST_ROWS);

        let stage =
            match (policy.filter(|policy| !policy.stable.is_empty() && policy.phase != Phase::Healthy), &outcome) {
                (_, Outcome::Complete) => "Complete".into(),
                (Some(policy), _) if !policy.step.is_empty() => format!("{:?}, step {}", policy.phase, policy.step),
                (Some(policy), _) => format!("{:?}", policy.phase),
                (None, Outcome::Failed(_)) => "Failed".into(),
                (None, Outcome::Rolling) => "Progressing".into(),
            };
        let note = match (why::obstacle(workload), &outcome) {
            (_, Outcome::Complete) => String::new(),
            (Some(finding), _) => finding.to_string(),
            (None, Outcome::Failed(message)) => message.clone(),
            (None, Outcome::Rolling) => String::new(),
        };
        let [name, stage, note] = [workload.name(), stage, note].map(|text| plain(&text));
        Self { name, outcome, stage, progress: workload.progress(), note, rows }
    }

    pub fn line(&self) -> String {
        let describe = |row: &Row| {
            let errors = row.errors().map(|errors| format!(", {errors} errors")).unwrap_or_default();
            format!(" | revision {} ({}): {}, {}% of traffic{errors}", row.number, row.images, row.pods(), row.share)
        };
        let note = if self.note.is_empty() { String::new() } else { format!(" | {}", self.note) };
        format!("{} {}{}{note}", self.name, self.stage, self.rows.iter().map(describe).collect::<String>())
    }

    /// The note is wrapped to `width`; the caller cuts off what else is longer.
    pub fn frame(&self, width: usize, has_colour: bool) -> Vec<String> {
        let paint =
            |style: &str, text: &str| if has_colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() };
        let colour = match self.outcome {
            Outcome::Rolling => YELLOW,
            Outcome::Complete => GREEN,
            Outcome::Failed(_) => RED,
        };
        let title = format!("{}  {}  {}", paint(BOLD, &self.name), paint(colour, &self.stage), self.progress);

        let head = ["REV", "PODS", "TRAFFIC", "REQUESTS", "ERRORS", "P99", "IMAGE"].map(String::from);
        let body: Vec<[String; 7]> = self.rows.iter().map(Row::cells).collect();
        let widths: [usize; 7] = std::array::from_fn(|column| {
            let widest = body.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(head[column].len()) }
        });
        let align = |cells: &[String; 7]| {
            let used = cells.iter().zip(widths).filter(|(_, width)| *width > 0);
            used.map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end().to_owned()
        };
        let mut lines = vec![title, String::new(), paint(DIM, &align(&head))];
        lines.extend(body.iter().map(align));
        lines.push(String::new());
        lines.extend(wrap(&self.note, width).into_iter().take(MOST_NOTE_LINES));
        lines
    }
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}
