"""`muster rehearse` reads files as people save them, and points at what is wrong in one. Needs no cluster."""

import json
from pathlib import Path

import pytest
import yaml
from harness import muster

EXAMPLES = Path(__file__).parents[2] / "examples" / "rehearsal"
NEW = (EXAMPLES / "new.yaml").read_text()


def rehearse(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return muster("rehearse", "--from", str(EXAMPLES / "old.yaml"), "-f", str(path), "--startup=12s", "-o", "json")


@pytest.mark.parametrize("text", [
    "\ufeff" + NEW.replace("\n", "\r\n"),
    NEW.encode("utf-16"),
    f"---\n# 商店\n---\n{NEW}---\n",
    NEW.replace("matchLabels: {app: shop}", "matchLabels: &labels {app: shop}").replace(" labels: {app: shop}", " labels: *labels"),
    json.dumps({"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(NEW))}, indent="\t"),
], ids=["windows", "powershell", "empty documents", "anchors", "json"])
def test_the_form_of_a_file_does_not_matter(tmp_path, text):
    assert json.loads(rehearse(tmp_path / "new.yaml", text).stdout) == json.loads(rehearse(tmp_path / "new.yaml", NEW).stdout)


@pytest.mark.parametrize(("right", "wrong", "field"), [
    ("replicas: 6", "replicas: six", "spec.replicas"),
    ("image:", "imagee:", "containers[0].imagee"),
    ("cpu: 500m", "cpu: lots", "requests.cpu"),
    ("periodSeconds: 2", "periodSeconds: often", "readinessProbe.periodSeconds"),
    ("containerPort: 8080", "containerPort: 80800", "ports[0].containerPort"),
    ("apps/v1", "extensions/v1beta1", "apiVersion"),
    ("apps/v1", "app/v1", "apiVersion"),
    ("port: 80,", "port: 80800,", "spec.ports[0].port"),
    ("kind: Service", "kind: Servce", "kind"),
])
def test_a_mistake_is_named_with_its_line(tmp_path, right, wrong, field):
    done = rehearse(tmp_path / "new.yaml", NEW.replace(right, wrong))
    line = NEW[:NEW.index(right)].count("\n") + 1
    assert (done.returncode, done.stdout) == (2, "")
    assert f"new.yaml:{line}: " in done.stderr and field in done.stderr


@pytest.mark.parametrize(("flags", "cause"), [
    (["-f", "values.yaml"], "values.yaml:1: kind is not set"),
    (["--from", "empty.yaml"], "there is no object in empty.yaml"),
    (["--context", "production"], "only with --live"),
])
def test_input_that_would_give_a_hollow_success_is_refused(tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    Path("values.yaml").write_text("replicaCount: 3")
    Path("empty.yaml").touch()
    done = muster("rehearse", "-f", str(EXAMPLES / "new.yaml"), *flags)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
