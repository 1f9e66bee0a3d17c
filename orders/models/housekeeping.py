from common.databases import ORDERS
from common.messaging.dead_letters import AbstractDeadLetter
from common.protocol import topology
from common.tallies import AbstractTally, Tallies

tallies = Tallies(ORDERS)


class DeadLetter(AbstractDeadLetter):
    routes = topology.ORDERS_WORK


class Tally(AbstractTally):
    pass
