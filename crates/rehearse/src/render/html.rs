//! The report as one page that loads nothing and runs no script.

use std::collections::BTreeMap;

use muster_model::Text;

use super::chart::{Chart, Layer, Span};
use super::summary::{Figure, Tone};
use super::words::{printable, time};
use crate::report::{Finding, Report, Rollout};

const STYLE: &str = include_str!("page.css");
const MOST_BARS: usize = 12;
/// Past this many states, each is too narrow to point at.
const MOST_TIPS: usize = 250;

fn escaped(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(printable(text), |text, (own, entity)| text.replace(own, entity))
}

/// As [`escaped`], with what stands in backquotes as code.
fn sentence(text: &str) -> String {
    let (text, mut is_code) = (escaped(text), true);
    if text.matches('`').count() % 2 == 1 {
        return text;
    }
    let part = |part: &str| {
        is_code = !is_code;
        if is_code { format!("<code>{part}</code>") } else { part.into() }
    };
    text.split('`').map(part).collect()
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    }
}

fn layer_class(layer: Layer) -> String {
    layer.name().replace(' ', "-")
}

fn joined<T>(items: impl IntoIterator<Item = T>, each: impl Fn(T) -> String) -> String {
    items.into_iter().map(each).collect()
}

fn section(heading: &str, (open, close): (&str, &str), body: String) -> String {
    if body.is_empty() { body } else { format!("<section><h2>{heading}</h2>{open}{body}{close}</section>\n") }
}

pub fn html(report: &Report) -> String {
    let verdict = report.verdict();
    let (tone, mark) = (class(verdict.tone), verdict.tone.mark());
    let (headline, detail) = (escaped(&verdict.headline), escaped(&verdict.detail));
    let checks = joined(report.checks(), |(tone, check)| {
        format!(r#"<p class="check {}"><b>{}</b> {}</p>"#, class(tone), tone.mark(), escaped(&check))
    });
    let findings = section("Findings", ("", ""), joined(report.grouped(), finding));
    let rollouts = section("Pods over time", ("", ""), joined(report.moving(), rollout));
    let events = joined(&report.events, |event| {
        format!("<li><time>{}</time>{}</li>", time(event.seconds), escaped(&event.text))
    });
    let events = section("Timeline", (r#"<ol class="events">"#, "</ol>"), events);
    let small_print = joined(report.small_print(), |line| format!("<li>{}</li>", escaped(&line)));
    let small_print = section("Assumptions", (r#"<ul class="assumptions">"#, "</ul>"), small_print);
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{headline} · muster rehearse</title>
<style>{STYLE}</style>
</head>
<body><main>
<header class="{tone}"><span class="mark" aria-hidden="true">{mark}</span>
<div><p class="brand">muster rehearse</p><h1>{headline}</h1><p>{detail}</p>{checks}</div></header>
{findings}{rollouts}{events}{small_print}</main></body>
</html>
"#
    )
}

fn finding((finding, places): (&Finding, Vec<String>)) -> String {
    let (place, cause, fix) = (escaped(&places.join(", ")), sentence(&finding.cause), sentence(&finding.fix));
    format!(
        r#"<article class="finding {}"><h3><code>{}</code> <small>{place}</small></h3><p>{cause}</p><p><b>Fix:</b> {fix}</p></article>"#,
        class(finding.tone()),
        finding.code,
    )
}

fn rollout(rollout: &Rollout) -> String {
    let figures = joined(rollout.figures(), |Figure { label, value, note, is_bad }| {
        let class = if is_bad { r#" class="bad""# } else { "" };
        format!("<div{class}><dt>{label}</dt><dd>{}<small>{}</small></dd></div>", escaped(&value), escaped(&note))
    });
    let (title, subtitle, chart) = (escaped(&rollout.title()), escaped(&rollout.subtitle()), chart(rollout));
    let placement = bars("Pods by zone", &rollout.placement.zones) + &bars("Pods by node", &rollout.placement.nodes);
    format!(
        r#"<article class="rollout"><h3>{title} <small>{subtitle}</small></h3><dl>{figures}</dl>{chart}<div class="placement">{placement}</div></article>"#
    )
}

/// The areas stretch with the page; labels are placed over them in percent, so that they keep their size.
fn chart(rollout: &Rollout) -> String {
    let chart = Chart::of(rollout);
    let step = (0..)
        .flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i64.pow(power)))
        .find(|step| chart.peak / step < 8)
        .unwrap_or(1);
    let top = (chart.peak.max(rollout.replicas.min(2 * chart.peak)) as f64) * 1.08;
    let height = |pods: i64| 100.0 * pods as f64 / top;
    let areas = joined(Layer::ALL.into_iter().rev(), |layer| {
        let outline = joined(&chart.spans, |span| {
            format!("V{:.2}H{:.2}", 100.0 - height(layer.top(&span.pods)), 100.0 * span.to)
        });
        format!(r#"<path class="{}" d="M0 100{outline}V100Z"/>"#, layer_class(layer))
    });
    let tips =
        joined(chart.spans.iter().filter(|_| chart.spans.len() <= MOST_TIPS), |Span { from, to, label, pods }| {
            let (x, width, waiting) = (100.0 * from, 100.0 * (to - from), pods.active() - pods.serving());
            let counts = format!(
                "{} old, {} new, {waiting} not serving, {} terminating",
                pods.old_serving, pods.new_serving, pods.terminating
            );
            format!(r#"<rect x="{x:.2}" width="{width:.2}" height="100"><title>{label}: {counts}</title></rect>"#)
        });
    let levels = joined((0..=top as i64).step_by(step as usize), |pods| {
        format!(r#"<span class="level" style="bottom:{:.2}%"><i>{pods}</i></span>"#, height(pods))
    });
    let ticks = joined(&chart.ticks, |(position, label)| {
        format!(r#"<span class="tick" style="left:{:.2}%">{label}</span>"#, 100.0 * position)
    });
    let wanted = format!(r#"<span class="wanted" style="bottom:{:.2}%"></span>"#, height(rollout.replicas).min(100.0));
    let legend = joined(chart.layers(), |layer| {
        format!(r#"<span><i class="{}"></i>{}</span>"#, layer_class(layer), layer.name())
    });
    let (caption, title) = (chart.caption.unwrap_or_default(), escaped(&rollout.title()));
    format!(
        r#"<figure><div class="plot">{levels}<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="The pods of {title} over time">{areas}{tips}</svg>{wanted}{ticks}</div>
<figcaption>{legend}<span><i class="dashes"></i>replicas wanted</span><em>{caption}</em></figcaption></figure>"#
    )
}

fn bars(heading: &str, counts: &BTreeMap<Text, i64>) -> String {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|(_, count)| -**count);
    let Some(&(_, &most)) = counts.first() else { return String::new() };
    let rows = joined(counts.iter().take(MOST_BARS), |(name, count)| {
        format!(
            r#"<tr><th>{}</th><td><i style="width:{}%"></i></td><td>{count}</td></tr>"#,
            escaped(name),
            100 * **count / most
        )
    });
    let shown =
        if counts.len() > MOST_BARS { format!(", the {MOST_BARS} fullest of {}", counts.len()) } else { String::new() };
    format!("<table><caption>{heading}{shown}</caption>{rows}</table>")
}
