use muster_rehearse::render::{self, Terminal};
use serde_json::json;

use crate::fixture::deployment;

const PLAIN: Terminal = Terminal { columns: 50, has_colour: false };

#[test]
fn the_terminal_shows_the_verdict_and_then_the_pods() {
    let text = render::terminal(&deployment(2).attempt("{}", "--startup=10s --shutdown=5s").unwrap(), PLAIN);
    let expected = "\
✓ Complete in 20s
  On Kubernetes · no findings

deployment/web in default · 2 replicas · complete in 20s

  4 ┤                 ·········
  3 ┤  ░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░········
  2 ┤▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒██████████
  1 ┤▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒██████████████████████████
    └──┬───────┬──────┬───────┬──────┬───────┬──
       0s      5s     10s     15s    20s     25s
";
    assert!(text.starts_with(expected), "{text}");
}

#[test]
fn a_name_stays_text_in_every_format() {
    let mut web = deployment(1);
    let name = "\u{1b}[2J\u{202e}\n# <script>[x](https://example.com) @all `|";
    web.new.push(json!({"apiVersion": "example.com/v1", "kind": "Odd", "metadata": {"name": name}}));
    let report = web.attempt("{}", "").unwrap();
    assert_eq!(report.passed_over, [format!("odd/{name}")]);
    let [text, markdown, page] = [render::terminal(&report, PLAIN), render::markdown(&report), render::html(&report)];
    for output in [&text, &markdown, &page] {
        assert!(
            output.contains("2J") && !output.contains(['\u{1b}', '\u{202e}']) && !output.contains("\n# "),
            "{output}"
        );
    }
    assert!(["<script", "[x]", "https://", "@all", " `|"].iter().all(|live| !markdown.contains(live)), "{markdown}");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
}
