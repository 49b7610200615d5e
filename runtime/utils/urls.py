"""Percent-encoding camera URLs, and redacting their credentials."""

import re
from urllib.parse import quote

# The password extends to the last "@", since it may contain "@", "/" and "#". "host:554/" is a port.
_LOGIN = re.compile(r"(\w:/+)([^:/\s]*):(?!\d+/[^@]*[/?=][^@]*@)(.*)@")
_SECRET_FIELD = re.compile(r"(?i)((?:password|passwd|pass|pwd|token|secret|key|auth)=)[^&]*")


def redact_credentials(text: str) -> str:
    """Return ``text`` with ``***`` for a URL's password, before the host or in a query field."""
    return _SECRET_FIELD.sub(r"\1***", _LOGIN.sub(r"\1\2:***@", text))


def encode_url(url: str) -> str:
    """Percent-encode the invalid characters of ``url``, and keep existing escapes."""

    def encode(text: str, safe: str) -> str:
        return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text), safe + "%", errors="surrogateescape")

    url = _LOGIN.sub(lambda m: f"{m[1]}{encode(m[2], '')}:{encode(m[3], '')}@", url, count=1)
    return encode(url, ":/?#[]@!$&'()*+,;=")
