"""Paying for a rehearsal's orders on the provider's page, through a command that the user gives."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE
from typing import NoReturn

from sandbox.load import shop
from sandbox.load.client import Target

COMMANDS_AT_ONCE = 8
LOOK_SECONDS = 0.5


@asynccontextmanager
async def paying(
    command: Sequence[str], target: Target, goods_id: int, say: Callable[[str], None]
) -> AsyncIterator[None]:
    """Inside the block, runs the command once for each pay page of the item, and tells of its first failure."""
    turns = asyncio.Semaphore(COMMANDS_AT_ONCE)
    payments: dict[str, asyncio.Task[None]] = {}
    failures: list[str] = []

    async def pay(url: str) -> None:
        async with turns:
            child = await asyncio.create_subprocess_exec(*command, url, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE)
            try:
                _, errors = await child.communicate()
            finally:
                with suppress(ProcessLookupError):
                    child.kill()
        if child.returncode and not failures:
            failures.append(url)
            say(f"--pay-with ended with {child.returncode} for {url}: {errors.decode(errors='replace').strip()[-200:]}")

    async def watch() -> NoReturn:
        while True:
            for order in await shop.list_all(target, "/api/orders", goodsId=goods_id, status="awaiting_buyer"):
                if (url := order["paymentUrl"]) and url not in payments:
                    payments[url] = asyncio.create_task(pay(url))
            await asyncio.sleep(LOOK_SECONDS)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        for task in (watching, *payments.values()):
            task.cancel()
