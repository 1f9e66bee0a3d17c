from django.apps import AppConfig
from django.core import checks

from seckill_project.checks import short_secrets


class SeckillConfig(AppConfig):
    name = "seckill_project"
    label = "wiring"  # The label "seckill_project" belongs to `operations`, with its tables.

    def ready(self) -> None:
        checks.register(short_secrets, checks.Tags.security, deploy=True)
