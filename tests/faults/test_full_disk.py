"""The orders database on a small file system of its own, which fills up."""

import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness import wait_until

pytestmark = pytest.mark.long


@contextmanager
def on_a_small_disk(shop):
    def move_to(tablespace):
        shop.stack.kill()
        db.execute("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s", [name])
        db.execute(f"ALTER DATABASE {name} SET TABLESPACE {tablespace}")

    name = f"{shop.name}_orders"
    with tempfile.TemporaryDirectory() as disk, shop.servers.postgres.connect() as db:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", disk]).returncode:
            pytest.skip("needs the right to mount a tmpfs")
        try:
            os.chown(disk, shop.servers.postgres.folder.stat().st_uid, -1)
            db.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
            move_to("small")
            try:
                shop.stack.start()
                yield Path(disk)
            finally:
                move_to("pg_default")
                db.execute("DROP TABLESPACE small")
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


def test_readiness_and_status_tell_of_a_full_disk_and_orders_resume_when_there_is_room(system):
    shop = system()
    shop.put_item()
    shop.top_up("ann", "10.00")
    with on_a_small_disk(shop) as disk:
        assert shop.api.get("/readyz").status_code == 200
        with suppress(OSError):
            (disk / "ballast").write_bytes(bytes(32 * 2**20))
        assert shop.api.post("/api/orders", json={"goodsId": 1, "userId": "ann"}).status_code == 503
        assert shop.api.get("/readyz").status_code == 503
        status = shop.seckill("status", check=False).stdout

        (disk / "ballast").unlink()
        wait_until(lambda: shop.api.get("/readyz").status_code == 200)
        shop.wait_for_status(shop.place("ann")["orderSn"], "paid")
        shop.assert_balanced()
    assert "disk is full" in status
