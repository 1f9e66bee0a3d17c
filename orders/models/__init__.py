from orders.models.goods import Goods, StockMovement
from orders.models.housekeeping import DeadLetter, Tally, tallies
from orders.models.message import LocalMessage, MessageStatus, MessageType
from orders.models.order import Order, OrderStatus

__all__ = [
    "DeadLetter",
    "Goods",
    "LocalMessage",
    "MessageStatus",
    "MessageType",
    "Order",
    "OrderStatus",
    "StockMovement",
    "Tally",
    "tallies",
]
