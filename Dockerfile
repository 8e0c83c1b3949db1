# docker build --target full -t qtuning .          everything, for workers and `watch`
# docker build --target server -t qtuning-server .  only `serve`, `predict` and `route`, with the graph of MODEL
ARG MODEL=intfloat/e5-small-v2

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/qtuning/bin:$PATH
RUN useradd --create-home --uid 1000 qtuning
WORKDIR /src
COPY pyproject.toml requirements-serve.txt README.md LICENSE ./
COPY qtuning qtuning
COPY flows flows
COPY data data
RUN python -m venv /opt/qtuning

FROM base AS full
ARG MODEL
RUN apt-get update && apt-get install -y --no-install-recommends git openssh-client && rm -rf /var/lib/apt/lists/*
# An old pip takes many minutes to resolve boto3 against aiobotocore.
RUN pip install --upgrade pip && pip install .
USER qtuning
WORKDIR /home/qtuning
# This also downloads the model, which every job would otherwise do.
RUN qtuning prepare --model "$MODEL"

FROM full AS graph
# The graph holds the weights, so a server needs only the model's config and tokenizer beside it.
RUN mkdir /home/qtuning/kept && tar -C /home/qtuning -ch --exclude='*.safetensors' --exclude=blobs --exclude=xet .cache | tar -C /home/qtuning/kept -x

FROM base AS server
RUN pip install --no-compile -r requirements-serve.txt && pip install --no-deps .
# Only the modules that a server imports are compiled, which saves 60 MB.
RUN python -P -c "import onnxruntime, pyarrow.parquet, uvicorn, qtuning.cli, qtuning.serving.app, qtuning.serving.recorder"
COPY --from=graph --chown=qtuning /home/qtuning/kept/.cache /home/qtuning/.cache
USER qtuning
WORKDIR /home/qtuning
EXPOSE 8000
# STORE is the stream's store. Arguments after the image's name go to `serve`.
ENTRYPOINT ["sh", "-ec", "[ -d stream ] || qtuning clone \"$STORE\" stream >&2; exec qtuning -C stream serve --host 0.0.0.0 \"$@\"", "serve"]
