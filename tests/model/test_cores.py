import shutil
import subprocess
import sys

import pytest

from support import needs

# Puts a control group's files where a container has them.
WITH_QUOTA = (
    'mount -t tmpfs quota /sys/fs/cgroup && echo "$0" > /sys/fs/cgroup/cpu.max && exec "$@"'
)


@pytest.mark.quick
def test_cores_are_counted_by_a_containers_quota():
    inside = ["unshare", "-rm", "sh", "-c", WITH_QUOTA, "100000 100000"]
    needs(
        shutil.which("unshare") and not subprocess.call([*inside, "true"]),
        "permission to mount a folder, with unshare",
    )
    code = "from rbmlm.cores import usable_cores; print(usable_cores())"
    assert subprocess.check_output([*inside, sys.executable, "-c", code]) == b"1\n"
