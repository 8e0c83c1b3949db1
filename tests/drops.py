"""Task files to drop in a source."""

import io

import pyarrow.csv

from tests.tiny import tiny_task

ONE_LABEL = b"text,label\nthe cat,same\na horse,same\n"


def task_csv(seed=0):
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(tiny_task(30, seed), buffer)
    return buffer.getvalue()


def put(source, path, data):
    """Writes a file below a folder or an s3:// URL."""
    if str(source).startswith("s3://"):
        import boto3

        bucket, _, prefix = source.removeprefix("s3://").partition("/")
        boto3.Session().client("s3").put_object(Bucket=bucket, Key=f"{prefix}/{path}", Body=data)
    else:
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_bytes(data)
