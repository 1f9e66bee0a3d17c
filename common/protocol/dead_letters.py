"""The dead letters of both services, whose records are each about one order."""

from common.messaging.dead_letters import AbstractDeadLetter


class AbstractOrderDeadLetter(AbstractDeadLetter):
    class Meta(AbstractDeadLetter.Meta):
        abstract = True
