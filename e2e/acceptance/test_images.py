"""Images without a registry, and attaching to a container."""

import os
from pathlib import Path

from harness import eventually, muster, muster_only


@muster_only
def test_an_image_imported_while_the_cluster_runs_is_listed_run_and_removed(k):
    data = ("--data-dir", str(Path(os.environ["KUBECONFIG"]).parent))
    archive = f"{os.environ['LAB_HOME']}/archives/lab-settings-1.tar"
    assert "imported docker.io/mine/app:1" in muster("image", "import", archive, "--name=mine/app:1", *data).stdout
    assert "docker.io/mine/app:1 " in muster("image", "list", *data).stdout
    k("run", "p", "--image=mine/app:1", "--image-pull-policy=Never", "--restart=Never")
    eventually(lambda: k("logs", "p") == "from-entrypoint from-cmd\n")
    assert [muster("image", "remove", "mine/app:1", *data).returncode for _ in range(2)] == [0, 1]

    refused = muster("image", "import", __file__, *data)
    assert refused.returncode == 1 and refused.stderr.endswith("it is not a tar archive, or is damaged\n")


def test_run_attaches_once_and_exits_with_the_containers_code(k):
    script = "read word; echo got $word; exit 3"
    done = k.attempt("run", "p", "-i", "--image=busybox:1.36", "--restart=Never", "--", "sh", "-c", script, stdin="it\n")
    assert (done.returncode, done.stdout) == (3, "got it\n")
    assert "couldn't attach" not in done.stderr
