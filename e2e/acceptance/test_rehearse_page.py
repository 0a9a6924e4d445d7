"""The page of `muster rehearse -o html`, as a real browser lays it out. Needs no cluster."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import muster

EXAMPLES = Path(__file__).parents[2] / "examples" / "rehearsal"
MARKUP = "<img src=x onerror=alert(1)>"

# The page runs no script, so a frame around it takes the measurements.
FRAME = """<iframe src="page.html" style="width: %dpx; height: 900px"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const brightness = property => frames[0].getComputedStyle(page.body)[property].match(/\\d+/g).reduce((a, b) => +a + +b) / 3;
  document.querySelector("pre").textContent = JSON.stringify({
    headline: page.querySelector("h1").textContent,
    text: page.body.innerText,
    figures: Object.fromEntries(all("dt").map(label => [label.textContent, label.nextSibling.firstChild.textContent])),
    heights: Object.fromEntries(all("svg path").map(area => [area.getAttribute("class"), area.getBoundingClientRect().height])),
    foreign: all("img, script, link, [src], [href]").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    background: brightness("backgroundColor"), ink: brightness("color"),
  });
};
</script>"""


@pytest.mark.parametrize(("is_dark", "width"), [(False, 1000), (True, 360)])
def test_the_page_shows_the_report(tmp_path, is_dark, width):
    odd = tmp_path / f"{MARKUP}.yaml"
    odd.write_text((EXAMPLES / "new.yaml").read_text() + f"---\n{{apiVersion: example.com/v1, kind: Odd, metadata: {{name: '{MARKUP}'}}}}")
    done = muster("rehearse", "--from", str(EXAMPLES / "old.yaml"), "-f", str(odd), "--startup=12s", "--shutdown=6s", "--qps=1100", "--pod-qps=200", "-o", "html")
    (tmp_path / "page.html").write_text(done.stdout)
    (tmp_path / "frame.html").write_text(FRAME % width)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
             "--disable-sync", "--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}",
             f"--blink-settings=preferredColorScheme={int(not is_dark)}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [shutil.which("chromium"), *flags, "--dump-dom", (tmp_path / "frame.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=100, check=True).stdout
    page = json.loads(html.unescape(re.search("<pre>(.+?)</pre>", shown)[1]))

    assert page["headline"] == "Complete in 24s, but overloaded"
    assert page["figures"].items() >= {"Fewest available": "5 of 6", "Most pods": "8"}.items()
    assert page["heights"]["terminating"] > page["heights"]["not-serving"] > page["heights"]["new"] > 100
    assert (page["text"].count(MARKUP), page["foreign"], page["overflows"]) == (2, 0, False)
    assert (page["background"] < 60 and page["ink"] > 200) if is_dark else (page["background"] > 200 and page["ink"] < 60)
