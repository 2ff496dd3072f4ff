"""Inputs that are not local files: standard input, HTTP and S3. Each is copied to a temporary file, and read there."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from headrace.extras import require
from headrace.files import Copy
from headrace.formats import format_of
from headrace.formats.finding import is_pattern, matches
from headrace.plan.diagnostics import Code, error
from headrace.plan.masking import masked
from headrace.plan.spans import Place
from headrace.version import VERSION

_TIMEOUT_SECONDS = 60
_BUFFER = 1 << 20
_MEDIA_TYPES = {
    "text/csv": ".csv", "text/tab-separated-values": ".tsv", "application/json": ".json", "text/xml": ".xml",
    "application/xml": ".xml", "application/x-ndjson": ".ndjson", "application/geo+json": ".geojson",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
}  # fmt: skip


def fetch(location: str, pattern: str, ignore_case: bool) -> Sequence[Path]:
    """Copies of the files at a location. `pattern` picks those in a folder of S3."""
    scheme = location.partition("://")[0].lower()
    if location == "-":
        return [_standard_input(sys.stdin)]
    if scheme in ("http", "https"):
        return [_download(location)]
    if scheme == "s3":
        return _objects(location, pattern, ignore_case)
    hint = "a location is a path, `-`, or a URL that starts with `http://`, `https://`, `s3://` or `postgresql://`"
    raise error(Code.INPUT, f"`{scheme}://` locations cannot be read", help=hint)


def _copy(name: str, label: str) -> Copy:
    """A path for a temporary file, which is removed when nothing refers to the path any more."""
    folder = tempfile.mkdtemp(prefix="headrace-")
    path = Copy(
        folder, "".join(c if c.isalnum() or c in " ._-+=,()" else "_" for c in name[-120:]).strip(".") or "data"
    )
    path.label = label
    weakref.finalize(path, shutil.rmtree, folder, ignore_errors=True)
    return path


def _fill(path: Path, source: BinaryIO) -> int:
    with path.open("wb") as file:
        shutil.copyfileobj(source, file, _BUFFER)
        return file.tell()


@cache  # it can be read only once, and a pipeline may be checked more than once
def _standard_input(stream: Any) -> Path:
    if stream is None or stream.isatty():
        raise error(Code.INPUT, "`-` reads standard input, and nothing is piped to it")
    path = _copy("stdin.csv", "<stdin>")
    _fill(path, stream.buffer)
    return path


def _download(url: str) -> Path:
    import base64
    import http.client
    import urllib.request

    label = masked(url, ())
    try:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
        bare = bare._replace(path=quote(bare.path, "/%:@!$&'()*+,;="), query=quote(bare.query, "/?%:@!$&'()*+,;=[]"))
        request = urllib.request.Request(bare.geturl(), headers={"User-Agent": f"headrace/{VERSION}"})
        if parts.username:  # not sent on to wherever a redirect leads
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            request.add_unredirected_header("Authorization", f"Basic {login.decode()}")
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            media_type, name = response.headers.get_content_type(), PurePosixPath(unquote(parts.path)).name
            if format_of(name) is None:
                name = response.headers.get_filename() or name + _MEDIA_TYPES.get(media_type, "")
            path = _copy(name, label)
            size, promised = _fill(path, response), response.headers.get("Content-Length")
        if promised and size < int(promised):
            raise http.client.HTTPException(f"it ended after {size:,} of {int(promised):,} bytes")
    except (OSError, ValueError, http.client.HTTPException) as refusal:
        cause = str(refusal if hasattr(refusal, "code") else getattr(refusal, "reason", refusal))
        raise error(Code.INPUT, "this cannot be downloaded", Place(label), causes=[cause]) from None
    with path.open("rb") as file:
        if media_type == "text/html" and file.read(256).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            hint = "use the address of the file itself; it may also need a login"
            raise error(Code.INPUT, "the server sent a web page, not data", Place(label), help=hint)
    return path


@contextmanager
def s3_client(location: str, code: Code) -> Iterator[tuple[Any, str, str]]:
    """A client, set up as the AWS tools are, and the bucket and key of a location."""
    boto3, faults = require("boto3", "s3"), require("botocore.exceptions", "s3")
    bucket, _, key = location[len("s3://") :].partition("/")
    try:
        yield boto3.session.Session().client("s3"), bucket, key
    except (faults.BotoCoreError, faults.ClientError, boto3.exceptions.Boto3Error) as refusal:
        hint = "credentials, region and endpoint come from the `AWS_` variables or from `~/.aws`"
        message = f"this cannot be {'read from' if code is Code.INPUT else 'written to'} S3"
        raise error(code, message, Place(location), causes=[str(refusal)], help=hint) from None


def _objects(location: str, pattern: str, ignore_case: bool) -> list[Path]:
    from concurrent.futures import ThreadPoolExecutor

    with s3_client(location, Code.INPUT) as (client, bucket, key):
        is_folder, keys = not key or key.endswith("/"), [key]
        if is_folder or is_pattern(key):
            parts = (key + pattern * is_folder).split("/")
            fixed = next((n for n, part in enumerate(parts) if is_pattern(part)), len(parts) - 1)
            prefix = "".join(part + "/" for part in parts[:fixed])
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            listed = sorted(item["Key"].split("/") for page in pages for item in page.get("Contents", ()))
            keys = [
                "/".join(found) for found in listed if found[-1] and _fits(found[fixed:], parts[fixed:], ignore_case)
            ]
            if is_folder and pattern.rpartition("/")[2] == "*":
                keys = [found for found in keys if format_of(found)]

        def download(key: str) -> Path:
            path = _copy(key.rpartition("/")[2], f"s3://{bucket}/{key}")
            client.download_file(bucket, key, str(path))
            return path

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(download, keys))


def _fits(parts: Sequence[str], pattern: Sequence[str], ignore_case: bool) -> bool:
    if not parts or not pattern:
        return not parts and set(pattern) <= {"**"}
    if pattern[0] == "**":
        return _fits(parts, pattern[1:], ignore_case) or _fits(parts[1:], pattern, ignore_case)
    return matches(parts[0], pattern[0], ignore_case) and _fits(parts[1:], pattern[1:], ignore_case)


def upload(path: Path, location: str) -> None:
    with s3_client(location, Code.OUTPUT) as (client, bucket, key):
        client.upload_file(str(path), bucket, key)
