# The whole system on one machine. docs/deployment.md shows how to make the secrets in deploy/.env.
name: seckill

x-broker: &broker
  SECKILL_BROKER_URL: amqp://seckill:${BROKER_PASSWORD:?}@broker:5672/seckill
x-orders: &orders
  SECKILL_ORDERS_DATABASE_URL: postgresql://orders:${ORDERS_PASSWORD:?}@orders-db:5432/seckill_orders
x-payments: &payments
  SECKILL_PAYMENTS_DATABASE_URL: postgresql://payments:${PAYMENTS_PASSWORD:?}@payments-db:5432/seckill_payments
# Add any other setting here, and every role gets it.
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
    environment:
      RABBITMQ_DEFAULT_VHOST: seckill
      RABBITMQ_DEFAULT_USER: seckill
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?}
    volumes: [broker:/var/lib/rabbitmq]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 60

  setup:
    <<: *role
    command: seckill setup
    restart: "no"
    environment:
      <<: [*settings, *broker, *orders, *payments]
    depends_on:
      orders-db: {condition: service_healthy}
      payments-db: {condition: service_healthy}
      broker: {condition: service_healthy}

  web:
    <<: *role
    command: seckill serve --host 0.0.0.0 --workers 2
    environment:
      <<: [*settings, *broker, *orders, *payments]
      SECKILL_SECRET_KEY: ${SECRET_KEY:?}
      SECKILL_SERVICE_KEY: ${SERVICE_KEY:?}
      SECKILL_ALLOWED_HOSTS: ${ALLOWED_HOSTS:-}
      SECKILL_BEHIND_HTTPS_PROXY: ${BEHIND_HTTPS_PROXY:-}
    ports: ["127.0.0.1:8000:8000"]

  outbox:
    <<: *role
    command: celery --quiet -A seckill_project worker -Q order.outbox.queue -c 1
    environment:
      <<: [*settings, *broker, *orders]

  orders:
    <<: *role
    command: celery --quiet -A seckill_project worker -Q pay.result.queue,order.delay.process.queue,order.upkeep.queue -c 2
    environment:
      <<: [*settings, *broker, *orders]

  payments:
    <<: *role
    command: celery --quiet -A seckill_project worker -Q order.pay.queue,order.reverse.queue -c 1
    environment:
      <<: [*settings, *broker, *payments]

  beat:
    <<: *role
    command: celery --quiet -A seckill_project beat
    environment:
      <<: [*settings, *broker, *orders]

volumes:
  orders-db:
  payments-db:
  broker:
