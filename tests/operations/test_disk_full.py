import subprocess

import pytest

from labelmill.errors import LabelmillError
from tests.helpers import assert_accounts_for, make_source, records
from tests.toy import run_toy

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system; that needs root on Linux")
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)


def leave_free(disk, kilobytes):
    import shutil

    (disk / "filler").unlink(missing_ok=True)
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 1024 * kilobytes))


def test_the_disk_full_at_each_step_then_freed(engine, disk, tmp_path):
    source, output = tmp_path / "source", disk / "out"
    ids = make_source(source, 64)
    settings = {"run": {"shard_size": 8}, "write": {"shard_mb": 0.02}}
    run_toy(source, tmp_path / "calm", **settings)
    for kilobytes, step in ((8, "plan"), (56, "cache"), (150, "shards")):
        leave_free(disk, kilobytes)
        with pytest.raises(LabelmillError, match=f"Cannot write {output}/{step}.*No space left on device"):
            run_toy(source, output, **settings)
        assert not (output / "index.json").exists()
    (disk / "filler").unlink()
    run_toy(source, output, **settings)

    leave_free(disk, 100)
    with pytest.raises(LabelmillError, match="No space left on device"):
        run_toy(source, output, toy={"threshold": 0.1}, **settings)
    assert_accounts_for(output, ids)
    assert records(output) == records(tmp_path / "calm")
