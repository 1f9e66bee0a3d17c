# One image for every role. From the repository's root: docker build -f deploy/Dockerfile -t seckill .
FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.txt .
RUN pip install -r requirements.txt
COPY . .
# --build-arg EXTRAS=tracing adds OpenTelemetry, at the versions that the tests ran with.
ARG EXTRAS=
RUN pip install --constraint requirements-dev.txt ".${EXTRAS:+[$EXTRAS]}"

RUN useradd --system --create-home seckill
USER seckill
WORKDIR /home/seckill
EXPOSE 8000
# Every interface of the container. What reaches it from outside is decided by the published ports.
CMD ["seckill", "serve", "--host", "0.0.0.0"]
