from common.databases import ORDERS
from common.messaging.marks import AbstractMark, Marks
from common.postgres.leases import AbstractLease
from common.postgres.tallies import AbstractTally, Tallies
from common.protocol import topology
from common.protocol.dead_letters import AbstractOrderDeadLetter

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
