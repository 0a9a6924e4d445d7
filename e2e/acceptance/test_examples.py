"""Every file in examples/ runs as it is, without a warning."""

from pathlib import Path

import pytest
from harness import Kubectl, muster_only

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = muster_only


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.yaml") if path.name != "security.yaml"))
def test_the_workloads_of_an_example_become_available(k, example):
    applied = k.attempt("apply", "-f", str(EXAMPLES / example))
    assert (applied.returncode, applied.stderr) == (0, "")
    deployments = k("get", "deployments", "-o", "name").split()
    assert deployments
    for deployment in deployments:
        k.rolled_out(deployment)
    k("delete", "-f", str(EXAMPLES / example))


def test_the_security_example_lets_its_account_deploy_but_not_reach_the_host():
    k, run = Kubectl("default"), ("run", "trial", "--image=localhost/muster-hello:v1", "--dry-run=server",
                                  "--as=system:serviceaccount:default:deployer")
    k("apply", "-f", str(EXAMPLES / "security.yaml"))
    k(*run)
    assert "may not be privileged" in k.refused(*run, "--privileged")
    assert "host's namespaces" in k.refused(*run, '--overrides={"spec": {"hostPID": true}}')
    k("delete", "-f", str(EXAMPLES / "security.yaml"))
