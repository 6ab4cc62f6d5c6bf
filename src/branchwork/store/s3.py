"""A store under a prefix of an S3 bucket. Keys and endpoint come from AWS's usual variables and files."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import boto3
from boto3.exceptions import Boto3Error, S3UploadFailedError
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    NoCredentialsError,
    ReadTimeoutError,
    ResponseStreamingError,
)
from botocore.loaders import create_loader
from botocore.session import get_session

from branchwork.errors import DiskFull, StoreError, UserError
from branchwork.runtime.disks import NO_ROOM
from branchwork.store.files import file_sha256
from branchwork.store.protocol import check_key
from branchwork.store.requests import SMALL

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

_CONFIG = Config(
    # Rides out a restart: these waits add up to half a minute on average, the standard mode's to 2 s.
    retries={"mode": "legacy", "max_attempts": 6},
    connect_timeout=5,
    max_pool_connections=32,
    # Several S3-compatible stores reject boto3's default checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_LOADER = create_loader()
"""Shared, since reading S3's description takes most of the time that a small stage costs."""
_ABSENT = ("NoSuchKey", "404")
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied", "403")
_BAD_TOKEN = ("ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired", "400")
"""The answer to a HEAD request has no body, so its code is the bare status."""
_CUT_SHORT = (IncompleteReadError, ReadTimeoutError, ResponseStreamingError)
_DOWNLOADS = 5
"""Attempts at reading a value. boto3 retries a request, but not the reading of its answer's body."""
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "InsufficientStorage")
_CHECK_KEYS = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_RENEW = "renew them and run again, which resumes the campaign"


def _send_empty_body_at_once(request: Any, **_: Any) -> None:
    """If MinIO answers `Expect: 100-continue` for an empty body, older botocore hangs on the next request."""
    if request.headers.get("Content-Length") == "0":
        request.headers.pop("Expect", None)


class S3Store:
    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").rstrip("/").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._process = os.getpid()
        if not self._bucket:
            raise UserError(f"{url!r} names no bucket; write s3://bucket/prefix")
        try:
            session = get_session()  # a new one, since keys may have changed and sessions are not thread-safe
            session.register_component("data_loader", _LOADER)
            # boto3 reads only the first of these, and AWS's other tools set only the second.
            region = os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None
            self._session = boto3.Session(botocore_session=session, region_name=region)
            self._client = self._session.client("s3", config=_CONFIG)
            self._client.meta.events.register("before-send.s3.PutObject", _send_empty_body_at_once)
        except (BotoCoreError, ValueError) as error:
            raise UserError(f"cannot open {url}: {error}") from None

    @property
    def url(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def make_bucket(self) -> None:
        """Create the bucket unless it exists."""
        with self._reaching("") as prefix:
            with _passing("NoSuchBucket", "404"):  # HeadBucket would refuse keys that are limited to a prefix
                self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, MaxKeys=1)
                return
            region = self._client.meta.region_name
            if region in ("us-east-1", "aws-global"):  # the default, which S3 refuses to have named
                self._client.create_bucket(Bucket=self._bucket)
            else:
                self._client.create_bucket(
                    Bucket=self._bucket,
                    CreateBucketConfiguration={"LocationConstraint": region},
                )

    def get(self, key: str) -> bytes | None:
        with self._reaching(key) as name, _passing(*_ABSENT):
            for _ in range(_DOWNLOADS - 1):
                body = self._client.get_object(Bucket=self._bucket, Key=name)["Body"]
                with suppress(*_CUT_SHORT):
                    return body.read()
            return self._client.get_object(Bucket=self._bucket, Key=name)["Body"].read()
        return None

    def put(self, key: str, value: bytes) -> None:
        with self._reaching(key) as name:
            self._client.put_object(Bucket=self._bucket, Key=name, Body=value)

    def create(self, key: str, value: bytes) -> bool:
        for attempt in range(8):
            with self._reaching(key) as name, _passing(*_LOST_RACE):
                self._client.put_object(Bucket=self._bucket, Key=name, Body=value, IfNoneMatch="*")
                return True
            # A create whose reply was lost fails when boto3 retries it, so see whose value it is.
            if (held := self.get(key)) is not None:
                return held == value
            time.sleep(0.05 * 2**attempt)  # the winner is still writing
        raise StoreError(f"the store {self.url} neither creates {key} nor has it")

    def size(self, key: str) -> int | None:
        with self._reaching(key) as name, _passing(*_ABSENT):
            return self._client.head_object(Bucket=self._bucket, Key=name)["ContentLength"]
        return None

    def sha256(self, key: str) -> str | None:
        """S3 keeps an object's content with its metadata, and whatever overwrites one replaces the other."""
        with self._reaching(key) as name, _passing(*_ABSENT):
            return self._client.head_object(Bucket=self._bucket, Key=name)["Metadata"].get("sha256")
        return None

    def keys(self, prefix: str, after: str = "") -> list[str]:
        pages = self._pages(prefix, after=after)
        names = (entry["Key"] for page in pages for entry in page.get("Contents", ()))
        return sorted(name.removeprefix(self._prefix) for name in names if not name.endswith("/"))

    def etags(self) -> dict[str, str]:
        """Every key, with a tag that changes when its value does."""
        entries = (entry for page in self._pages("") for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(self._prefix): entry["ETag"] for entry in entries}

    def folders(self, prefix: str) -> list[str]:
        pages = self._pages(prefix, delimiter="/")
        return sorted(e["Prefix"].split("/")[-2] for page in pages for e in page.get("CommonPrefixes", ()))

    def delete(self, prefix: str) -> None:
        # One request a key: the batch call needs a checksum that some stores reject.
        for key in [*self.keys(check_key(prefix)), prefix]:
            with self._reaching(key) as name:
                self._client.delete_object(Bucket=self._bucket, Key=name)

    def upload(self, key: str, file: Path) -> None:
        with self._reaching(key) as name:
            metadata = {"sha256": file_sha256(file)}
            if file.stat().st_size <= SMALL:
                self._client.put_object(
                    Bucket=self._bucket, Key=name, Body=file.read_bytes(), Metadata=metadata
                )
            else:
                self._client.upload_file(str(file), self._bucket, name, {"Metadata": metadata})

    def download(self, key: str, file: Path) -> bool:
        with self._reaching(key) as name, _passing(*_ABSENT):
            draft = file.with_name(uuid4().hex)  # boto3 lengthens the name, which may be at the limit
            if (content := self._small_value(name)) is None:
                self._client.download_file(self._bucket, name, str(draft))
            else:
                draft.write_bytes(content)
            draft.replace(file)
            return True
        return False

    def _small_value(self, name: str) -> bytes | None:
        """In one request, where boto3's download takes two. None if it is large, or was cut short."""
        answer = self._client.get_object(Bucket=self._bucket, Key=name)
        with closing(answer["Body"]) as body, suppress(*_CUT_SHORT):
            return body.read() if answer["ContentLength"] <= SMALL else None
        return None

    def _pages(
        self, prefix: str, delimiter: str = "", after: str = ""
    ) -> Iterator["ListObjectsV2OutputTypeDef"]:
        with self._reaching(prefix) as name:
            folder = f"{name}/" if prefix else name
            start = max(folder, self._prefix + after)
            yield from self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=folder, Delimiter=delimiter, StartAfter=start
            )

    @contextmanager
    def _reaching(self, key: str) -> Iterator[str]:
        if self._process != os.getpid():  # after a fork, or both processes would read from one connection
            self._process = os.getpid()
            self._client.close()
        try:
            yield self._prefix + (check_key(key) if key else "")
        except NoCredentialsError:
            raise UserError(f"there are no keys for {self.url}; {_CHECK_KEYS}") from None
        except RuntimeError as error:
            if "credentials are still expired" not in str(error):  # botocore has no class for it
                raise
            raise UserError(f"the temporary keys for {self.url} have expired; {_RENEW}") from None
        except (BotoCoreError, Boto3Error, ClientError, OSError) as error:
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise  # the disk to which a file is being downloaded
            cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
            code = cause.response["Error"].get("Code") if isinstance(cause, ClientError) else None
            if code in _FULL or "no space left on device" in str(error):  # MinIO's InternalError says so
                raise DiskFull(f"the store {self.url} is full ({code})") from error
            if code == "IncompleteBody":  # also MinIO's answer when its disk takes only part of a write
                raise DiskFull(f"the store {self.url} is full, or an upload was cut off ({code})") from error
            if code == "NoSuchBucket":
                raise UserError(f"there is no bucket {self._bucket}; `branchwork init` makes it") from None
            if code in (*_BAD_TOKEN, *_BAD_KEYS) and getattr(self._session.get_credentials(), "token", None):
                refusal = f"the store {self.url} refused the temporary keys ({code})"
                raise UserError(f"{refusal}; if they have expired, {_RENEW}") from None
            if code in _BAD_KEYS:
                raise UserError(f"the store {self.url} refused the keys ({code}); {_CHECK_KEYS}") from None
            raise StoreError(f"the store {self.url} failed at {key or 'its root'}: {error}") from error


@contextmanager
def _passing(*codes: str) -> Iterator[None]:
    """Like `suppress`, for S3's error codes."""
    try:
        yield
    except ClientError as error:
        if error.response["Error"].get("Code") not in codes:
            raise
