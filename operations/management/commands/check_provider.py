from collections import Counter
from typing import Any

from django.core.management import CommandError

from common.startup.commands import SeckillCommand
from payments.cards import checking
from payments.providers import provider, takes_cards


class Command(SeckillCommand):
    help = "Make each kind of call to the payment provider. Exits 1 unless all work. No real money moves."

    def handle(self, *args: Any, **options: Any) -> None:
        if not takes_cards():
            raise CommandError("SECKILL_PAYMENT_PROVIDER is balance, so there is no provider to check.")
        provider().check_worker_settings()
        verdicts = Counter[str]()
        for name, verdict, why in checking.check_all(provider()):
            verdicts[verdict] += 1
            self.stdout.write(f"{verdict:8}{name}" + (f": {why}" if why else ""))
        if provider().uses_test_keys():
            self.stdout.write("These are test keys: no real money moves.")
        if broken := verdicts[checking.BROKEN]:
            raise CommandError(f"Broken calls: {broken}.")
        if unknown := verdicts[checking.UNKNOWN]:
            raise CommandError(f"Calls that the provider did not answer: {unknown}. Run the check again.")
