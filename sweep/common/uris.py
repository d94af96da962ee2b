"""Showing a URI without its password."""

import re

_PASSWORD = re.compile(r"(://[^/:]*:)(.+)(?=@)|([?&;](?:password|passwd|pwd|token)=)([^&;]+)", re.IGNORECASE)


def hide_passwords(text: str, uri: str) -> str:
    """`text` without the passwords that `uri` holds."""
    for match in _PASSWORD.finditer(uri):
        text = text.replace(match[2] or match[4], "***")
    return text


def redact(uri: str) -> str:
    return _PASSWORD.sub(r"\1\3***", uri)
