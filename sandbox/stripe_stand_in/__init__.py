"""A stand-in for the part of Stripe that Seckill uses, on loopback. The real adapter and SDK talk to it."""

from sandbox.stripe_stand_in.api import Outage
from sandbox.stripe_stand_in.server import StandIn
