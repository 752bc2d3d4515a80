"""Keeps passwords, keys and tokens out of logs and stored runs."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "***"
_NAME = (
    r"(?:secret|passw(?:or)?d|pwd|token|credential(?!s\.provider)|authorization|signature|\bsig\b|\bsas\b"
    r"|(?:access|account|api|private|encryption)[._-]?key)[\w.-]*"
)
_PATTERNS = (
    # A whole setting, whose value may hold anything.
    re.compile(rf"(?is)\A([\w.-]*?{_NAME}=).+"),
    re.compile(rf"""(?i)({_NAME}=["']?)[^\s&;"']+"""),
    # user:password@host, but not host:port/a@b.
    re.compile(r"(://)[^\s/:@]*:(?!\d+/)[^\s@]*(?:@[^\s/@]*)*(?=@)"),
    re.compile(r"(?i)(https?://)[^\s/@]+(?=@)"),
)
_known: set[str] = set()


def remember_secrets(conf: Mapping[str, str]) -> None:
    """Also mask these settings' secret values where they turn up alone, as they may in Spark's errors."""
    # A very short value would mask ordinary words and numbers.
    _known.update(value for key, value in conf.items() if re.search(_NAME, key, re.IGNORECASE) and len(value) >= 8)


def redact(text: str) -> str:
    """`text` without the credentials in its URLs and the values of its secret settings."""
    for value in sorted(_known, key=len, reverse=True):
        text = text.replace(value, MASK)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def redact_all(value: Any) -> Any:
    """A JSON-like value with every string redacted."""
    if isinstance(value, Mapping):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_all(item) for item in value]
    return redact(value) if isinstance(value, str) else value
