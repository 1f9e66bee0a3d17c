# The whole system on one machine. docs/deployment.md shows how to make the secrets in deploy/.env.
name: seckill

x-orders: &orders
  SECKILL_ORDERS_DATABASE_URL: postgresql://orders:${ORDERS_PASSWORD:?}@orders-db:5432/seckill_orders
x-payments: &payments
  SECKILL_PAYMENTS_DATABASE_URL: postgresql://payments:${PAYMENTS_PASSWORD:?}@payments-db:5432/seckill_payments
# Every role gets these. Put a secret only in the environment of the role that needs it.
x-settings: &settings
  SECKILL_LOG_JSON: "true"

x-role: &role
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  stop_grace_period: 75s
  depends_on:
    setup: {condition: service_completed_successfully}

x-database: &database
  image: postgres:18
  restart: unless-stopped
  shm_size: 256m
  healthcheck:
    # Without a user it would ask as root, and PostgreSQL would log an error each time.
    test: [CMD-SHELL, "pg_isready --host=127.0.0.1 --username=$$POSTGRES_USER --dbname=$$POSTGRES_DB"]
    interval: 2s
    retries: 60

services:
  orders-db:
    <<: *database
    environment:
      POSTGRES_DB: seckill_orders
      POSTGRES_USER: orders
      POSTGRES_PASSWORD: ${ORDERS_PASSWORD:?}
    volumes: [orders-db:/var/lib/postgresql]

  payments-db:
    <<: *database
    environment:
      POSTGRES_DB: seckill_payments
      POSTGRES_USER: payments
      POSTGRES_PASSWORD: ${PAYMENTS_PASSWORD:?}
    volumes: [payments-db:/var/lib/postgresql]

  broker:
    image: rabbitmq:4.2
    hostname: broker  # RabbitMQ files its data under the host's name.
    restart: unless-stopped
    # It starts with a user for each role, and with no other.
    command: [sh, -c, "/broker-users > /tmp/users.json && exec docker-entrypoint.sh rabbitmq-server"]
    environment:
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -rabbit load_definitions "/tmp/users.json"
      BROKER_PASSWORD_WEB: ${BROKER_PASSWORD_WEB:?}
      BROKER_PASSWORD_OUTBOX: ${BROKER_PASSWORD_OUTBOX:?}
      BROKER_PASSWORD_ORDERS: ${BROKER_PASSWORD_ORDERS:?}
      BROKER_PASSWORD_PAYMENTS: ${BROKER_PASSWORD_PAYMENTS:?}
      BROKER_PASSWORD_BEAT: ${BROKER_PASSWORD_BEAT:?}
      BROKER_PASSWORD_COMMANDS: ${BROKER_PASSWORD_COMMANDS:?}
    volumes: ["broker:/var/lib/rabbitmq", "./broker-users:/broker-users:ro"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 60

  setup:
    <<: *role
    command: seckill setup
    restart: "no"
    environment:
      <<: [*settings, *orders, *payments]
      SECKILL_BROKER_URL: amqp://seckill-commands:${BROKER_PASSWORD_COMMANDS:?}@broker:5672/seckill
    depends_on:
      orders-db: {condition: service_healthy}
      payments-db: {condition: service_healthy}
      broker: {condition: service_healthy}

  web:
    <<: *role
    command: seckill serve --host 0.0.0.0 --workers 2
    environment:
      <<: [*settings, *orders, *payments]
      SECKILL_BROKER_URL: amqp://seckill-web:${BROKER_PASSWORD_WEB:?}@broker:5672/seckill
      SECKILL_STRIPE_WEBHOOK_SECRET: ${STRIPE_WEBHOOK_SECRET:-}
      SECKILL_SECRET_KEY: ${SECRET_KEY:?}
      SECKILL_SERVICE_KEY: ${SERVICE_KEY:?}
      SECKILL_ALLOWED_HOSTS: ${ALLOWED_HOSTS:-}
      SECKILL_BEHIND_HTTPS_PROXY: ${BEHIND_HTTPS_PROXY:-}
    ports: ["127.0.0.1:8000:8000"]

  outbox:
    <<: *role
    command: celery --quiet -A seckill_project worker -Q order.outbox.queue -c 1
    environment:
      <<: [*settings, *orders]
      SECKILL_BROKER_URL: amqp://seckill-outbox:${BROKER_PASSWORD_OUTBOX:?}@broker:5672/seckill

  orders:
    <<: *role
    command: celery --quiet -A seckill_project worker -Q pay.result.queue,order.delay.process.queue,order.upkeep.queue -c 2
    environment:
      <<: [*settings, *orders]
      SECKILL_BROKER_URL: amqp://seckill-orders:${BROKER_PASSWORD_ORDERS:?}@broker:5672/seckill

  payments:
    <<: *role
    command: celery --quiet -A seckill_project worker -Q order.pay.queue,order.reverse.queue -c 1
    environment:
      <<: [*settings, *payments]
      SECKILL_BROKER_URL: amqp://seckill-payments:${BROKER_PASSWORD_PAYMENTS:?}@broker:5672/seckill
      SECKILL_STRIPE_SECRET_KEY: ${STRIPE_SECRET_KEY:-}

  beat:
    <<: *role
    command: celery --quiet -A seckill_project beat
    environment:
      <<: [*settings, *orders]
      SECKILL_BROKER_URL: amqp://seckill-beat:${BROKER_PASSWORD_BEAT:?}@broker:5672/seckill

volumes:
  orders-db:
  payments-db:
  broker:
