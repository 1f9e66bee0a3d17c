from typing import Any

from django.core.management import CommandError

from common.commands import SeckillCommand
from payments.cards import checking
from payments.providers import provider, takes_cards


class Command(SeckillCommand):
    help = "Make each kind of call to the payment provider. Exits 1 if one is broken. No money moves."

    def handle(self, *args: Any, **options: Any) -> None:
        if not takes_cards():
            raise CommandError("SECKILL_PAYMENT_PROVIDER is balance, so there is no provider to check.")
        provider().check_worker_settings()
        broken = 0
        for name, verdict, why in checking.check(provider()):
            broken += verdict == checking.BROKEN
            self.stdout.write(f"{verdict:8}{name}" + (f": {why}" if why else ""))
        if provider().uses_test_keys():
            self.stdout.write("These are test keys: no real money moves.")
        if broken:
            raise CommandError(f"Broken calls: {broken}.")
