"""Creates the port's tables, item, accounts and queues: `python -m port.install UNITS PRICE BALANCE`."""

import sys

import django
from django.db import connections


def install(units: str, price: str, balance: str) -> None:
    from port.app import QUEUES, app
    from port.models import Account, Goods, LocalMessage, Order, Pay

    for database, models in {"default": (Goods, Order, LocalMessage), "payments": (Account, Pay)}.items():
        with connections[database].schema_editor() as editor:
            for model in models:
                editor.create_model(model)
    Goods.objects.create(id=1, price=price, stock=units)
    with connections["payments"].cursor() as cursor:
        cursor.execute(
            "INSERT INTO port_account SELECT 'b' || n, %s FROM generate_series(0, %s) AS n",
            [balance, int(units) - 1],
        )
        cursor.execute("ANALYZE port_account")
    with app.connection_for_write() as connection:
        for queue in QUEUES:
            queue.declare(channel=connection.default_channel)


if __name__ == "__main__":
    django.setup()
    install(*sys.argv[1:])
