"""Real PostgreSQL and RabbitMQ, run privately on loopback. Nothing here imports Django."""
