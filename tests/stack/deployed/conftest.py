import pytest

from support.engine import IMAGE
from support.stack import running_stack
from support.travelling import TOKEN


@pytest.fixture(scope="package")
def stack(engine, tmp_path_factory):
    """The GPU pool gets the CPU image, since there is no GPU to use."""
    images = {"BRANCHWORK_IMAGE": IMAGE, "BRANCHWORK_GPU_IMAGE": IMAGE}
    with running_stack(tmp_path_factory.mktemp("stack"), TRAVEL_TOKEN=TOKEN, **images) as stack:
        again = stack.command("branchwork", "init", "--forward", "TRAVEL_TOKEN")
        assert again.returncode == 0, again.stderr
        (shipped,) = stack.api(f"/deployments/{stack.deployment('nightly')}/schedules")
        assert (shipped["active"], shipped["schedule"]["cron"]) == (True, "0 2 * * *")
        stack.api(f"/deployments/{stack.deployment('nightly')}/schedules/{shipped['id']}", method="DELETE")
        yield stack
