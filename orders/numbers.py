"""Order numbers: version 7 UUIDs, so that new orders land side by side in every index."""

import os
from datetime import datetime
from uuid import UUID

BEFORE_ALL, AFTER_ALL = "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"


def new_order_sns(now: datetime, count: int) -> list[str]:
    """Ascending within a batch, each with 60 random bits."""
    time = f"{int(now.timestamp() * 1000):012x}"
    prefix = f"{time[:8]}-{time[8:]}-7"
    noise = os.urandom(8 * count).hex()
    return [
        f"{prefix}{at >> 4 & 0xFFF:03x}-8{noise[at : at + 3]}-{noise[at + 3 : at + 15]}"
        for at in range(0, 16 * count, 16)
    ]


def first_order_sn_at(moment: datetime) -> UUID:
    """No order created at or after `moment` has a lower number."""
    return UUID(int=max(0, int(moment.timestamp() * 1000)) << 80)
