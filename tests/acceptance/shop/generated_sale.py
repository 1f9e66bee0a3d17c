"""A shop's program, written against the generated client. Its arguments are the URL, the key, and a free id."""

import json
import sys
from datetime import UTC, datetime

from seckill_client import AuthenticatedClient, models
from seckill_client.api.drops import put_drop
from seckill_client.api.entries import make_entry, read_entry
from seckill_client.api.goods import put_item, restock_item
from seckill_client.api.orders import adjust_order, list_orders, place_order, read_order
from seckill_client.api.users import top_up

client = AuthenticatedClient(sys.argv[1], sys.argv[2], raise_on_unexpected_status=True)
item_id = int(sys.argv[3])
ann, bob = f"ann-{item_id}", f"bob-{item_id}"


def put(**terms):
    return put_item.sync(item_id, client=client, body=models.ItemTerms(**terms))


def order(user):
    body = models.NewOrder(goods_id=item_id, user_id=user, ship_to=models.ShipTo(name="Ann", city="Utrecht"))
    return place_order.sync(client=client, body=body)


def enter(user, goods_id):
    return make_entry.sync(client=client, body=models.NewEntry(goods_id=goods_id, user_id=user))


# Changing one term, of the item or of its drop, leaves the others alone.
start = datetime(2099, 1, 1, tzinfo=UTC)
put_drop.sync(item_id, client=client, body=models.DropTerms(name="Grinders", limit_per_user=2))
put(name="Grinder", price="20.00", stock=1, starts_at=start, limit_per_user=1, drop_id=item_id)
put(price="10.00")
drop = put_drop.sync(item_id, client=client, body=models.DropTerms(name="Coffee"))
[item] = drop.items
assert (drop.limit_per_user, item.price, item.starts_at, item.limit_per_user) == (2, "10.00", start, 1)
assert order(ann).code == "sale_not_started"

put(starts_at=None, line="waitlist")
for user in (ann, bob):
    top_up.sync(user, client=client, body=models.TopUp(amount="10.00"))
paid = read_order.sync(order(ann).order_sn, client=client, wait=30)
assert (paid.status, paid.ship_to.city) == ("paid", "Utrecht")
refund = models.NewAdjustment(refund="1.00")
assert adjust_order.sync(paid.order_sn, client=client, body=refund, idempotency_key="scratch").number == 1

entry = enter(bob, item_id)
other_size = models.ItemTerms(name="Mill", price="10.00", stock=0, line="waitlist", drop_id=item_id)
put_item.sync(item_id + 1, client=client, body=other_size)
refusal = enter(bob, item_id + 1)
assert (refusal.code, refusal.entry_id) == ("already_entered", entry.entry_id)
restock_item.sync(item_id, client=client, body=models.Restock(quantity=1))
served = read_entry.sync(entry.entry_id, client=client, wait=30)
assert read_order.sync(served.order_sn, client=client, wait=30).status == "paid"
assert [each.order_sn for each in list_orders.sync(client=client, user_id=bob).items] == [served.order_sn]

event = {"eventId": "e", "epoch": 1, "version": 2, "type": "order.of_a_later_version", "order": paid.to_dict()}
print(json.dumps(models.OrderEvent.from_dict(event).order.status))
