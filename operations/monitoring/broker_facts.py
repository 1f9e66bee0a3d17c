"""Reading the broker over AMQP alone, so that no management plug-in is needed."""

import time

import amqp
from django.conf import settings
from kombu import Connection

from common.messaging import broker
from common.protocol import topology
from operations.monitoring.facts import ANSWER_SECONDS, BrokerFacts, Queue

# The broker keeps a blocked connection until its alarm ends, so one that was just seen is not tested again.
ALARM_REMEMBERED_SECONDS = 30

_blocked_until = 0.0
_reader = broker.KeptConnection(ANSWER_SECONDS)


def broker_facts(look_for_alarm: bool) -> BrokerFacts:
    queues: dict[str, Queue | None] = {}
    with _reader.connected() as connection:
        for route in topology.all_routes(settings.CLOSE_DELAY_MS, settings.ORDER_EVENTS):
            state = broker.queue_state(connection, route.queue)
            queues[route.queue] = None if state is None else Queue(ready=state.ready, consumers=state.consumers)
        declared = queues[topology.UPKEEP.queue] is not None
        alarm = look_for_alarm and declared and _blocks_publishers(connection)
        if alarm:
            _reader.close()  # A blocked connection answers nothing more.
    return BrokerFacts(queues=queues, alarm=alarm)


def _blocks_publishers(connection: Connection) -> bool:
    """The broker tells only publishers of an alarm, so publish an empty message that no queue is bound for."""
    global _blocked_until
    if time.monotonic() < _blocked_until:
        return True
    answers: list[bool] = []
    connection.connection.on_blocked = lambda reason: answers.append(True)
    channel = connection.default_channel
    channel.confirm_select()
    channel.events["basic_ack"].add(lambda tag, multiple: answers.append(False))
    channel.basic_publish(amqp.Message(b""), topology.UPKEEP.exchange, "alarm.probe")
    while not answers:
        connection.drain_events()
    if answers[0]:
        _blocked_until = time.monotonic() + ALARM_REMEMBERED_SECONDS
    return answers[0]
