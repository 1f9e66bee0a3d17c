from common.messaging.outbox.models import MessageStatus
from orders.models.adjustment import Adjustment
from orders.models.entry import Entry, EntryStatus
from orders.models.goods import Drop, Goods, Line, StockMovement
from orders.models.housekeeping import DeadLetter, Tally, tallies
from orders.models.message import LocalMessage
from orders.models.order import Order, OrderStatus
from orders.models.refund import Refund
from orders.models.webhook import Webhook, WebhookStatus
