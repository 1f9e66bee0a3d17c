from common.databases import ORDERS
from common.messaging.dead_letters import AbstractDeadLetter
from common.tallies import AbstractTally, Tallies

tallies = Tallies(ORDERS)


class DeadLetter(AbstractDeadLetter):
    pass


class Tally(AbstractTally):
    pass
