from common.databases import ORDERS
from common.leases import AbstractLease
from common.messaging.marks import AbstractMark, Marks
from common.protocol import topology
from common.protocol.dead_letters import AbstractOrderDeadLetter
from common.tallies import AbstractTally, Tallies

marks = Marks(ORDERS)
tallies = Tallies(ORDERS)


class DeadLetter(AbstractOrderDeadLetter):
    routes = topology.ORDERS_WORK


class LeaseRow(AbstractLease):
    pass


class Mark(AbstractMark):
    pass


class Tally(AbstractTally):
    pass
