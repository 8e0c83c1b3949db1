"""A SeaweedFS server on loopback, as a second opinion on what S3 does."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import boto3
from botocore.exceptions import BotoCoreError, ClientError

PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


@contextmanager
def seaweedfs(folder, key, secret):
    with ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}
    user = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={folder}/s3.json", "-volume.max=2000", "-master.volumeSizeLimitMB=16"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret)
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]})
    try:
        for _ in range(60):
            try:
                client.list_buckets()
                break
            except (BotoCoreError, ClientError):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(1)
        yield endpoint
    finally:
        server.kill()
        server.wait()
