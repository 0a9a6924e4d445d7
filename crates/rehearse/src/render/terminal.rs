//! The report for a terminal. Without colour, shading alone tells the layers apart.

use super::chart::{Chart, Layer};
use super::summary::{Tone, spread};
use super::words::{printable, time};
use crate::report::{Report, Rollout};

const MOST_ROWS: i64 = 12;
const MOST_EVENTS: usize = 12;
const BOLD: &str = "1";
const DIM: &str = "2";

#[derive(Clone, Copy)]
pub struct Terminal {
    pub columns: usize,
    pub has_colour: bool,
}

fn colour(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "1;32",
        Tone::Doubtful => "1;33",
        Tone::Bad => "1;31",
    }
}

fn look(layer: Layer) -> (char, &'static str) {
    match layer {
        Layer::New => ('█', "32"),
        Layer::Old => ('▒', "34"),
        Layer::Waiting => ('░', "33"),
        Layer::Terminating => ('·', DIM),
    }
}

pub fn terminal(report: &Report, terminal: Terminal) -> String {
    let screen = Terminal { columns: terminal.columns.clamp(50, 100), ..terminal };
    let verdict = report.verdict();
    let mut lines = vec![
        screen.paint(colour(verdict.tone), &format!("{} {}", verdict.tone.mark(), verdict.headline)),
        format!("  {}", screen.paint(DIM, &verdict.detail)),
    ];
    lines.extend(
        report
            .checks()
            .map(|(tone, check)| format!("  {} {}", screen.paint(colour(tone), tone.mark()), printable(&check))),
    );
    for rollout in report.moving() {
        lines.extend([
            String::new(),
            format!("{} {}", screen.paint(BOLD, &rollout.title()), screen.paint(DIM, &rollout.subtitle())),
            String::new(),
        ]);
        lines.extend(screen.chart(rollout));
        lines.push(String::new());
        lines.extend(screen.figures(rollout));
    }
    for (finding, places) in report.grouped() {
        let code = screen.paint(colour(finding.tone()), &format!("{} {}", finding.tone().mark(), finding.code));
        lines.extend([String::new(), format!("{code}  {}", screen.paint(DIM, &places[0]))]);
        lines.extend(
            places[1..].iter().map(|place| format!("{:1$}{2}", "", finding.code.len() + 4, screen.paint(DIM, place))),
        );
        lines.extend(screen.wrap("  ", &finding.cause));
        lines.extend(screen.wrap("  Fix: ", &finding.fix));
    }
    let has_story = report.fault.is_some() || report.recovery.is_some();
    if has_story && !report.events.is_empty() && report.events.len() <= MOST_EVENTS {
        lines.extend([String::new(), screen.paint(BOLD, "Timeline")]);
        lines.extend(
            report.events.iter().map(|event| format!("  {:>7}  {}", time(event.seconds), printable(&event.text))),
        );
    }
    lines.extend([String::new(), screen.paint(BOLD, "Assumptions")]);
    let small_print = report.small_print();
    lines.extend(small_print.iter().flat_map(|line| screen.wrap("  - ", line)).map(|line| screen.paint(DIM, &line)));
    lines.join("\n") + "\n"
}

impl Terminal {
    fn paint(self, style: &str, text: &str) -> String {
        if self.has_colour { format!("\x1b[{style}m{}\x1b[0m", printable(text)) } else { printable(text) }
    }

    fn wrap(self, lead: &str, text: &str) -> Vec<String> {
        let (mut lines, mut line) = (Vec::new(), lead.to_owned());
        for word in printable(text).split(' ') {
            if line.len() > lead.len() && line.chars().count() + word.chars().count() > self.columns {
                lines.push(std::mem::replace(&mut line, " ".repeat(lead.len())));
            }
            line.extend([word, " "]);
        }
        lines.into_iter().chain([line]).map(|line| line.trim_end().into()).collect()
    }

    pub(super) fn chart(self, rollout: &Rollout) -> Vec<String> {
        let chart = Chart::of(rollout);
        let pods_per_row = (chart.peak + MOST_ROWS - 1) / MOST_ROWS;
        let rows = (chart.peak + pods_per_row - 1) / pods_per_row;
        let gutter = (rows * pods_per_row).to_string().len() + 2;
        let width = self.columns - gutter - 4;
        let states: Vec<_> = (0..width)
            .map(|column| chart.worst(column as f64 / width as f64, (column + 1) as f64 / width as f64))
            .collect();
        let row = |row: i64| {
            // A row shows the pod in its middle, or the last pod if that is lower: one pod must not look like none.
            let level = if row == 0 { 1 } else { (row * pods_per_row + (pods_per_row + 1) / 2).min(chart.peak) };
            let cells: Vec<_> =
                states.iter().map(|pods| Layer::ALL.into_iter().find(|layer| layer.top(pods) >= level)).collect();
            let runs = cells.chunk_by(PartialEq::eq).map(|run| match run[0].map(look) {
                Some((shade, style)) => self.paint(style, &shade.to_string().repeat(run.len())),
                None => " ".repeat(run.len()),
            });
            let label = self.paint(DIM, &format!("{:>gutter$} ┤", (row + 1) * pods_per_row));
            format!("{label}{}", runs.collect::<String>().trim_end())
        };
        let mut lines: Vec<_> = (0..rows).rev().map(row).collect();

        let (mut axis, mut labels) = (vec!['─'; width], String::new());
        for (position, label) in &chart.ticks {
            let column = ((position * width as f64) as usize).min(width - 1);
            if labels.is_empty() || labels.len() < column {
                axis[column] = '┬';
                labels = format!("{labels:column$}{label}");
            }
        }
        labels.extend(chart.caption.map(|caption| format!(": {caption}")));
        lines.push(self.paint(DIM, &format!("{:gutter$} └{}", "", String::from_iter(axis))));
        lines.push(self.paint(DIM, &format!("{:gutter$}  {labels}", "")));
        let entry =
            |layer| format!("{} {}", self.paint(look(layer).1, &look(layer).0.to_string().repeat(2)), layer.name());
        lines.push(format!("{:gutter$}  {}", "", chart.layers().map(entry).collect::<Vec<_>>().join("   ")));
        lines
    }

    fn figures(self, rollout: &Rollout) -> Vec<String> {
        let mut figures = rollout.figures();
        if let Some(placed) = figures.last_mut().filter(|_| (2..=4).contains(&rollout.placement.zones.len())) {
            placed.note = spread(&rollout.placement.zones);
        }
        let line = |figure: &super::summary::Figure| {
            let value = self.paint(if figure.is_bad { colour(Tone::Bad) } else { BOLD }, &figure.value);
            let note =
                if figure.note.is_empty() { String::new() } else { self.paint(DIM, &format!("  ({})", figure.note)) };
            format!("  {:<18}{value}{note}", figure.label)
        };
        figures.iter().map(line).collect()
    }
}
