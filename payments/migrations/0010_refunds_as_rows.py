from collections import defaultdict
from decimal import Decimal
from itertools import islice
from typing import Any

from django.db import migrations, models
from django.utils import timezone

PAID, DECLINED = 2, 3  # A checkout's states.
NOTHING_ASKED, REVERSE = 0, 2  # Its endings.
REFUND, FAILED_REFUND = 2, 6  # Types of ledger row.

# A numbered refund keeps its number as its key. One that has had a 500 may still be made under the key before.
COPY_NUMBERED_REFUNDS = """
    INSERT INTO refund (order_sn, key, source, number, amount, status, reason, created_at, failed_at, attempt,
        provider_ref, key_number, in_doubt_since)
    SELECT order_sn, number::text, CASE WHEN paid_outside THEN 'outside' ELSE 'shop' END, number, amount, status,
        CASE WHEN doubt.since IS NULL THEN reason ELSE 'in_doubt' END, created_at,
        CASE WHEN status = 'failed' THEN created_at END,
        (SELECT attempt FROM checkout WHERE order_sn = p.order_sn AND state <> 3),
        provider_ref, key_number, doubt.since
    FROM partial_refund AS p,
        LATERAL (SELECT CASE WHEN status = 'pending' AND provider_ref IS NULL AND key_number > 1 THEN now() END) AS doubt (since)
    WHERE reason IS DISTINCT FROM 'number_used_before'
"""

COPY_WHOLE_REFUNDS_OF_BALANCES = """
    INSERT INTO refund (order_sn, key, source, amount, status, created_at, key_number)
    SELECT xid, 'rest-0', 'shop', amount, 'succeeded', created_at, 1 FROM pay WHERE trantype = 2 AND attempt = 0
"""

# Orders has only totals so far, so each card order with a refund reports its rows.
REPORT_AGAIN = """
    UPDATE checkout SET reply_at = now(),
        revision = greatest(revision + 1, extract(epoch FROM now() - '2026-01-01 00:00+00')::int)
    WHERE id IN (
        SELECT DISTINCT ON (order_sn) id FROM checkout WHERE order_sn IN (SELECT order_sn FROM refund)
        ORDER BY order_sn, revision DESC, attempt
    );
    UPDATE checkout SET call = 'look_up', due_at = now(), look_at = now(), failures = 0
    WHERE call = 'refund' OR (order_sn, attempt) IN (
        SELECT order_sn, attempt FROM refund WHERE status = 'pending' AND provider_ref IS NULL
    )
"""


def copy_refunds_of_checkouts(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    checkouts, refunds, ledger = (
        apps.get_model("payments", name).objects.using(database) for name in ("Checkout", "Refund", "Pay")
    )
    with_refunds = ~models.Q(refunds={}) | models.Q(ending=REVERSE) | ~models.Q(state=PAID)
    found = checkouts.filter(with_refunds, payment_ref__isnull=False).iterator()
    while page := list(islice(found, 1000)):
        order_sns = [checkout.order_sn for checkout in page]
        booked = ledger.filter(xid__in=order_sns, trantype__in=[REFUND, FAILED_REFUND])
        times = {(ref, kind): at for ref, kind, at in booked.values_list("provider_ref", "trantype", "created_at")}
        rows = defaultdict(list)
        for refund in refunds.filter(order_sn__in=order_sns):
            rows[refund.order_sn, refund.attempt].append(refund)
        for checkout in page:
            its_rows = rows[checkout.order_sn, checkout.attempt]
            _add_those_at_the_provider(refunds.model, checkout, its_rows, times)
            _add_the_whole_refund(refunds.model, checkout, its_rows)
        changing = ["status", "reason", "failed_at"]
        every = (row for each in rows.values() for row in each)
        refunds.bulk_create(every, update_conflicts=True, unique_fields=["id"], update_fields=changing)
        checkouts.filter(pk__in=[each.pk for each in page if each.ending == NOTHING_ASKED]).update(ending=NOTHING_ASKED)


def _add_those_at_the_provider(model: Any, checkout: Any, rows: list[Any], times: dict[Any, Any]) -> None:
    known, keys = {row.provider_ref: row for row in rows}, {row.key for row in rows}
    # Nothing stored their order. A failed one has mostly come before those that stand.
    for ref, stored in sorted(checkout.refunds.items(), key=lambda each: each[1]["state"] != "failed"):
        made_at = times.get((ref, REFUND), timezone.now() if stored["state"] == "pending" else checkout.created_at)
        if not (row := known.get(ref)):
            asked_as = (stored.get("request") or "").partition(f"{checkout.order_sn}-")[2]
            key = f"{asked_as}+{ref}" if asked_as in keys else asked_as or ref
            source = "late_payment" if checkout.state != PAID else "shop" if asked_as else "provider"
            row = model(order_sn=checkout.order_sn, attempt=checkout.attempt, key=key, source=source, provider_ref=ref)
            row.amount, row.created_at = Decimal(stored["amount"]), made_at
            rows.append(row)
            keys.add(key)
        row.status = stored["state"]
        row.reason = stored["reason"] or {"pending": "processing", "failed": "unknown"}.get(row.status)
        row.failed_at = times.get((ref, FAILED_REFUND), row.created_at) if row.status == "failed" else None


def _add_the_whole_refund(model: Any, checkout: Any, rows: list[Any]) -> None:
    is_late = checkout.state != PAID
    if not (is_late or checkout.ending == REVERSE):
        return
    lost = sum(
        Decimal(each["withdrawn"]) - Decimal(each["returned"])
        for each in checkout.disputes.values()
        if each["state"] == "lost"
    )
    left = max(0, checkout.paid - lost - sum(row.amount for row in rows if row.status != "failed"))
    # Orders counts the shop's requests by this key, and sends none twice.
    was_asked = not is_late or (checkout.retry and checkout.state != DECLINED)
    key = f"rest-{checkout.retry}" if was_asked else f"back-{checkout.attempt}-{len(rows)}"
    row = model(order_sn=checkout.order_sn, attempt=checkout.attempt, key=key, amount=left, created_at=timezone.now())
    row.source = "late_payment" if is_late else "shop"
    ours = _made_by_our_calls(checkout, rows, left)
    for each in ours:
        each.source = row.source
    if left and (checkout.refund_status != "failed" or not checkout.refund_tried):
        rows.append(row)
    elif left > sum(each.amount for each in rows if each.status == "failed"):  # The provider refused it.
        row.status, row.reason, row.failed_at = "failed", checkout.refund_failure or "unknown", row.created_at
        rows.append(row)
    elif not was_asked:
        return
    elif ours:
        ours[-1].key = key
    elif not checkout.retry and _were_all_of_it(checkout, rows):
        checkout.ending = NOTHING_ASKED  # Refunding it all at the provider set this too. A request may yet come.
    else:
        row.amount, row.status = 0, "succeeded"
        rows.append(row)


def _made_by_our_calls(checkout: Any, rows: list[Any], left: Decimal | int) -> list[Any]:
    """A whole refund had no id, so this is a guess. It decides who is said to have made a refund, and moves no money.

    Each call took all that was left. So ours are failed ones, and after them the latest that stands if nothing is left.
    """
    calls = checkout.key_number - 1 - checkout.retry  # That number rose with each call, and with each retry.
    by_time = sorted((row for row in rows if row.number is None and "+" not in row.key), key=lambda row: row.created_at)
    failed = [row for row in by_time if row.status == "failed"]
    standing = [row for row in by_time if row.status != "failed" and not (left and failed)]
    return (failed + standing[-1:])[-calls:] if calls > 0 else []


def _were_all_of_it(checkout: Any, rows: list[Any]) -> bool:
    made = sum(row.amount for row in rows if row.status != "pending")
    return any(row.number is None for row in rows) and made >= checkout.paid


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0009_adjustments_and_addresses"),
    ]

    operations = [
        migrations.CreateModel(
            name="Refund",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("order_sn", models.UUIDField()),
                (
                    "key",
                    models.TextField(
                        db_collation="C", help_text="What both services call it. It is unique within its order."
                    ),
                ),
                (
                    "source",
                    models.TextField(
                        choices=[
                            ("shop", "shop"),
                            ("provider", "provider"),
                            ("outside", "outside"),
                            ("late_payment", "late_payment"),
                        ]
                    ),
                ),
                ("number", models.IntegerField(help_text="Of the adjustment that asked for it.", null=True)),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=2, help_text="Zero if the rest proved to be nothing.", max_digits=18
                    ),
                ),
                ("status", models.TextField(default="pending")),
                ("reason", models.TextField(help_text="Why it is pending, or has failed.", null=True)),
                ("created_at", models.DateTimeField()),
                ("failed_at", models.DateTimeField(null=True)),
                (
                    "attempt",
                    models.SmallIntegerField(help_text="Of the checkout whose payment it is from, if any.", null=True),
                ),
                ("provider_ref", models.TextField(db_collation="C", null=True)),
                ("key_number", models.IntegerField(default=1, help_text="Ends the idempotency key.")),
                (
                    "in_doubt_since",
                    models.DateTimeField(help_text="When a call left it unknown whether it will be made.", null=True),
                ),
            ],
            options={
                "db_table": "refund",
                "ordering": ["created_at", "id"],
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.RunSQL([COPY_NUMBERED_REFUNDS, COPY_WHOLE_REFUNDS_OF_BALANCES]),
        migrations.RunPython(copy_refunds_of_checkouts),
        migrations.RunSQL(REPORT_AGAIN),
        migrations.DeleteModel(
            name="PartialRefund",
        ),
        migrations.RemoveIndex(
            model_name="checkout",
            name="checkout_refund_problems",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="disputed",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="refund_failure",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="refund_problem",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="refund_status",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="refund_tried",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="refunded",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="refunds",
        ),
        migrations.RemoveField(
            model_name="checkout",
            name="retry",
        ),
        migrations.AlterField(
            model_name="checkout",
            name="state",
            field=models.SmallIntegerField(
                choices=[(0, "New"), (1, "Open"), (2, "Paid"), (3, "Declined"), (4, "Voided")],
                default=0,
                verbose_name="outcome of the pay page",
            ),
        ),
        migrations.AddConstraint(
            model_name="refund",
            constraint=models.UniqueConstraint(fields=("order_sn", "key"), name="payments_one_refund_per_key"),
        ),
    ]
