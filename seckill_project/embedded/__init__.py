"""Real PostgreSQL and RabbitMQ, run privately on loopback. Nothing here imports Django.

Settings import `discovery` in every process, so this file stays empty of imports.
"""
