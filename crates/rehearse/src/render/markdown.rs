//! The report as a comment on a pull request.

use super::summary::Tone;
use super::terminal::Terminal;
use super::words::{printable, time};
use crate::report::Report;

/// A chart holds only numbers and fixed words, so nothing in it can end its fence.
const CHART: Terminal = Terminal { columns: 84, has_colour: false };

/// Besides Markdown's own marks, this breaks up what a forge would make a mention or a link.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for own in printable(text).replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.").chars() {
        match own {
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '&' => safe.push_str("&amp;"),
            '@' | '#' => safe.extend([own, '\u{200b}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '!' => safe.extend(['\\', own]),
            _ => safe.push(own),
        }
    }
    safe
}

fn sign(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "✅",
        Tone::Doubtful => "⚠️",
        Tone::Bad => "❌",
    }
}

fn folded(summary: &str, items: impl Iterator<Item = String>) -> String {
    let list: String = items.map(|item| format!("- {}\n", escaped(&item))).collect();
    if list.is_empty() { list } else { format!("<details><summary>{summary}</summary>\n\n{list}\n</details>") }
}

pub fn markdown(report: &Report) -> String {
    let verdict = report.verdict();
    let mut blocks =
        vec![format!("## {} {}", sign(verdict.tone), escaped(&verdict.headline)), escaped(&verdict.detail)];
    blocks.push(report.checks().map(|(tone, check)| format!("- {} {}\n", sign(tone), escaped(&check))).collect());
    for (finding, places) in report.grouped() {
        let [place, cause, fix] = [&places.join(", "), &finding.cause, &finding.fix].map(|text| escaped(text));
        blocks.push(format!(
            "{} **`{}`** {place}\n\n> {cause}\n>\n> **Fix:** {fix}",
            sign(finding.tone()),
            finding.code
        ));
    }
    for rollout in report.moving() {
        let figures = rollout.figures();
        let labels: String = figures.iter().map(|figure| format!(" {} |", figure.label)).collect();
        let values: String = figures
            .iter()
            .map(|figure| format!(" **{}** {} |", escaped(&figure.value), escaped(&figure.note)))
            .collect();
        blocks.push(format!("### {}\n\n{}", escaped(&rollout.title()), escaped(&rollout.subtitle())));
        blocks.push(format!("|{labels}\n|{}\n|{values}", "---|".repeat(figures.len())));
        blocks.push(format!("```text\n{}\n```", CHART.chart(rollout).join("\n")));
    }
    blocks
        .push(folded("Timeline", report.events.iter().map(|event| format!("{}: {}", time(event.seconds), event.text))));
    blocks.push(folded("Assumptions", report.small_print().into_iter()));
    let blocks: Vec<_> = blocks.iter().map(|block| block.trim_end()).filter(|block| !block.is_empty()).collect();
    blocks.join("\n\n") + "\n"
}
