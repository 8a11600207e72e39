"""A SeaweedFS server of the tests' own: an S3 store, and an Iceberg REST catalog."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from support import lacks, serving

ACCESS_KEY, SECRET_KEY, REGION = "tester", "s3cret-key-of-the-tests", "us-east-1"
BUCKET = "cupola"
_GRPC_OFFSET = 10_000  # SeaweedFS also listens this far above each port.


class ObjectStore:
    def __init__(self, weed, host, ports):
        self._weed, self._master = weed, f"{host}:{ports['master']}"
        self.host, self.port = host, ports["s3"]
        self.endpoint = f"http://{host}:{self.port}"
        self._iceberg = f"http://{host}:{ports['iceberg']}"

    @property
    def environment(self):
        """The settings with which every S3 client reaches this store, and nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self):
        import boto3

        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        return boto3.client("s3", endpoint_url=self.endpoint, region_name=REGION, **keys)

    def new_prefix(self):
        return f"s3://{BUCKET}/{uuid4().hex}"

    def objects(self, uri):
        """The size of each object under a prefix, by its name below that prefix."""
        bucket, prefix = f"{uri.removeprefix('s3://')}/".split("/", 1)
        pages = (
            self.client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        )
        found = (entry for page in pages for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(prefix): entry["Size"] for entry in found}

    def new_iceberg_catalog(self):
        """The properties that PyIceberg's `load_catalog` takes for a new, empty REST catalog."""
        name = f"ice{uuid4().hex[:12]}"
        subprocess.run(
            [self._weed, "shell", f"-master={self._master}"],
            input=f"s3tables.bucket -create -name {name} -account 000000000000\n",
            text=True,
            check=True,
            capture_output=True,
        )
        keys = {"region": REGION, "access-key-id": ACCESS_KEY, "secret-access-key": SECRET_KEY}
        return {
            "type": "rest",
            "uri": self._iceberg,
            "warehouse": f"s3://{name}",
            "prefix": name,
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": REGION,
            "s3.endpoint": self.endpoint,
            "s3.resolve-region": "false",
            **{f"{user}.{key}": value for user in ("client", "s3") for key, value in keys.items()},
        }


@contextmanager
def object_store_server(host="127.0.0.1"):
    """Yields the store. Its master holds back further writes until it is 15 seconds old."""
    if not (weed := shutil.which("weed")):
        lacks("SeaweedFS")
    names = ("master", "volume", "filer", "s3", "iceberg")
    ports = dict(zip(names, _free_ports(host, len(names)), strict=True))
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    with TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(weed, "server", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}"),
            *("-master.telemetry=false", "-master.peers=none", f"-master.port={ports['master']}"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=200"),
            *(f"-volume.port={ports['volume']}", "-filer", f"-filer.port={ports['filer']}"),
            *("-s3", f"-s3.port={ports['s3']}", f"-s3.port.iceberg={ports['iceberg']}"),
            f"-s3.config={folder}/s3.json",
        ]
        with serving(command, ports["s3"], host=host, log=log):
            store = ObjectStore(weed, host, ports)
            client = store.client()
            client.create_bucket(Bucket=BUCKET)
            _wait_until_writable(client)
            yield store


def _wait_until_writable(client):
    from botocore.exceptions import ClientError

    deadline = time.monotonic() + 60
    while True:
        try:
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            return
        except ClientError:  # The volume server registers a moment after S3 listens.
            if time.monotonic() > deadline:
                raise


def _free_ports(host, count):
    """Ports that are free together with their gRPC twins, below those that Linux hands out."""
    ports = []
    with ExitStack() as held:
        for port in range(12_000 + os.getpid() % 900 * 10, 22_000):
            try:
                for each in (port, port + _GRPC_OFFSET):
                    held.enter_context(socket.create_server((host, each)))
            except OSError:
                continue
            ports.append(port)
            if len(ports) == count:
                return ports
    raise OSError("No ports are free")
