"""`prefect deploy --all` in this folder, except that a deployment which exists keeps its schedules.

    python -m branchwork.deploy.apply

Prefect would put the schedules of prefect.yaml in place of any that were made in its UI.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect.client.schemas.filters import FlowFilter, FlowFilterName
from ruamel.yaml import YAML

from branchwork.deploy.pools import named_server


def main() -> int:
    with named_server() as client:
        ours = FlowFilter(name=FlowFilterName(any_=["branchwork"]))
        existing = {deployment.name for deployment in client.read_deployments(flow_filter=ours)}
    project = YAML().load(Path("prefect.yaml"))
    for deployment in project["deployments"]:
        if deployment["name"] in existing:
            deployment.pop("schedules", None)
    with TemporaryDirectory() as folder:
        YAML().dump(project, file := Path(folder, "prefect.yaml"))
        deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", str(file)]
        return subprocess.run([sys.executable, "-m", "prefect", *deploy]).returncode


if __name__ == "__main__":
    sys.exit(main())
