from common.messaging.outbox.models import MessageStatus
from orders.models.goods import Goods, StockMovement
from orders.models.housekeeping import DeadLetter, Tally, tallies
from orders.models.message import LocalMessage
from orders.models.order import Order, OrderStatus

__all__ = [
    "DeadLetter",
    "Goods",
    "LocalMessage",
    "MessageStatus",
    "Order",
    "OrderStatus",
    "StockMovement",
    "Tally",
    "tallies",
]
