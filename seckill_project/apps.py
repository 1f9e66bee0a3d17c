from django.apps import AppConfig


class SeckillConfig(AppConfig):
    name = "seckill_project"
    label = "wiring"  # The label "seckill_project" belongs to `operations`, with its tables.
