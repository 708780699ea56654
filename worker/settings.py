"""Every setting of the service, read from the environment variable `KEEPSIGHT_` + its upper-case name."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tracker.requirements import PROFILE_REQUIREMENTS
from tracker.video.info import MAX_PIXELS
from worker.errors import SettingsError, VideoTooLargeError

PREFIX = "KEEPSIGHT_"

_HOST_PATTERN = r"([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?"
_WEBHOOK_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?")


def _split_hosts(value: object) -> object:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


def _split_urls(value: object) -> object:
    return [url.strip() for url in value.split(",") if url.strip()] if isinstance(value, str) else value


def _check_s3_prefix(prefix: str) -> str:
    if not re.fullmatch(r"s3://[a-z0-9.-]+(/[^*]*)?", prefix):
        raise ValueError(f"{prefix!r} must be s3://BUCKET or s3://BUCKET/PREFIX, with no wildcard.")
    return prefix


def _check_host(host: str) -> str:
    if not re.fullmatch(_HOST_PATTERN, host, re.ASCII):
        raise ValueError(f"{host!r} must be HOST or HOST:PORT, with no scheme, path or wildcard.")
    return host


def _normalize_origin(origin: str) -> str:
    """Return `origin` as browsers send it: with no trailing slash and no default port."""
    if not re.fullmatch(rf"[a-z][a-z0-9+.-]*://{_HOST_PATTERN}/?", origin, re.ASCII):
        raise ValueError(f"{origin!r} must be SCHEME://HOST or SCHEME://HOST:PORT, with no path or wildcard.")
    default_port = ":443" if origin.startswith("https:") else ":80"
    return origin.removesuffix("/").removesuffix(default_port)


def _normalize_root_path(path: str) -> str:
    """Return `path` with a leading slash and no trailing slash, or "" for the root."""
    path = f"/{path.removeprefix('/')}".removesuffix("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII) or path in ("/v1", "/docs"):
        raise ValueError(f"{path!r} must be a path such as /tracking, other than /v1 and /docs.")
    return path


Hosts = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_hosts)]
Origins = Annotated[
    tuple[Annotated[str, AfterValidator(_normalize_origin)], ...], NoDecode, BeforeValidator(_split_hosts)
]
OutboundHosts = Annotated[
    tuple[Annotated[str, AfterValidator(_check_host)], ...], NoDecode, BeforeValidator(_split_hosts)
]
S3Prefixes = Annotated[
    tuple[Annotated[str, AfterValidator(_check_s3_prefix)], ...], NoDecode, BeforeValidator(_split_urls)
]


class Settings(BaseSettings):
    """The service's settings. docs/operations.md describes each one."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_keys: SecretStr | None = None
    allowed_hosts: Hosts = ()
    allowed_origins: Origins = ()
    root_path: Annotated[str, AfterValidator(_normalize_root_path)] = ""

    data_dir: Path = Path("keepsight-data")
    redis_url: SecretStr | None = None
    redis_replicated: bool = False
    storage_url: str | None = Field(None, pattern=r"^s3://")
    storage_versioned: bool = False
    workers: PositiveInt | None = None

    max_video_bytes: ByteSize = ByteSize(8 * 2**30)
    max_pixels: PositiveInt = MAX_PIXELS
    max_targets: PositiveInt = PROFILE_REQUIREMENTS["standard"].max_targets
    max_deep_targets: PositiveInt = PROFILE_REQUIREMENTS["deep"].max_targets
    max_queued_jobs: PositiveInt = 100_000
    max_concurrent_requests: PositiveInt = 1024
    max_unfinished_uploads: PositiveInt = 256
    upload_expiry_seconds: PositiveFloat = 24 * 3600
    min_free_bytes: ByteSize = ByteSize(512 * 2**20)
    retention_days: PositiveFloat | None = None

    lease_seconds: float = Field(5, ge=1)
    checkpoint_seconds: PositiveFloat = 5
    time_slice_seconds: PositiveFloat = 15
    stall_seconds: PositiveFloat = 30
    max_attempts: PositiveInt = 12

    video_url_hosts: OutboundHosts = ()
    video_s3_prefixes: S3Prefixes = ()
    webhook_hosts: OutboundHosts = ()
    webhook_secret: SecretStr | None = None
    webhook_retry_seconds: PositiveFloat = 5

    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    log_format: Literal["json", "text"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _ignore_service_links(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Drop KEEPSIGHT_PORT=tcp://…, which Kubernetes sets if a Service is named "keepsight"."""
        if str(values.get("port")).startswith("tcp://"):
            del values["port"]
        return values

    @model_validator(mode="after")
    def _check_webhook_secret(self) -> Self:
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        if self.webhook_hosts and not _WEBHOOK_SECRET.fullmatch(secret):
            raise ValueError(
                f"{PREFIX}WEBHOOK_HOSTS needs {PREFIX}WEBHOOK_SECRET: whsec_ and 24 or more bytes in base64. "
                'Generate one with: echo "whsec_$(openssl rand -base64 32)"'
            )
        return self

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Read the environment. Command-line `options` that are not None override it."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first_error = error.errors()[0]
            name = f"{PREFIX}{first_error['loc'][0]}: ".upper() if first_error["loc"] else ""
            raise SettingsError(name + first_error["msg"].removeprefix("Value error, ")) from None

    def get_redis_url(self) -> str:
        """Return the Redis URL, or raise `SettingsError` if it is unset or has an unknown scheme."""
        if self.redis_url is None:
            raise SettingsError(
                f"Set {PREFIX}REDIS_URL, such as redis://localhost:6379, "
                "or run `keepsight serve`, which starts its own Redis."
            )
        url = self.redis_url.get_secret_value()
        if not url.startswith(("redis://", "rediss://", "unix://")):
            raise SettingsError(f"{PREFIX}REDIS_URL must begin with redis://, rediss:// or unix://.")
        return url

    def check_video_size(self, size: int) -> None:
        """Raise `VideoTooLargeError` if `size`, in bytes, exceeds `max_video_bytes`."""
        if size > self.max_video_bytes:
            raise VideoTooLargeError(
                f"The video is larger than the limit of {self.max_video_bytes.human_readable()} "
                f"({PREFIX}MAX_VIDEO_BYTES)."
            )
