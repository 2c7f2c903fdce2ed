# Built by launch/gke.sh, from the top of the checkout.
FROM python:3.14-slim
RUN apt-get update && apt-get install -y --no-install-recommends make && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY .python-version Makefile README.md main.py pyproject.toml setup.py uv.lock ./
COPY circlegan_jax circlegan_jax
COPY configs configs
RUN UV_NO_CACHE=1 make setup EXTRAS=tpu
ENV PYTHONUNBUFFERED=1
