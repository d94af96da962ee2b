"""Keeping passwords and tokens out of what is shown or stored.

Every `SweepError`, every line on the screen and every error in the ledger passes through `redact`.
"""

import re
from urllib.parse import unquote

# Longer than any token, and short enough that matching takes linear time.
_WORD = r"\S{0,4000}"
# A `Path` keeps only one of a URI's two slashes.
_SCHEME = r"(?<![\w+.-])[a-z][\w+.-]{1,40}:(?://|/(?!/))"
# In these, a lone name before the @ is a user or a container.
_NAMED_SCHEMES = "abfs|wasb|hdfs|postgres|mysql|mssql|ssh|sftp"
_PARAMETER = "pass|pwd|token|secret|key|sig|credential|auth|jwt|odbc_connect"
# In each, the first group is the secret.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?!{_NAMED_SCHEMES}){_SCHEME}([^\s/:]{{1,4000}})(?::|:x-oauth-basic)?@",
        rf"{_SCHEME}[^\s/:]{{0,200}}:({_WORD})@",
        rf"{_SCHEME}[^\s/:]{{0,200}}:(?!\d+\b)([^\n/@]{{1,200}})@",
        r"(?<![\w+.:/-])[\w.-]{1,200}:([^\s/]{1,4000})@[\w.-]",
        # The exception names a view of MLflow's runs.
        rf"[?&;#](?!viewStateShareKey=uqsweep-)[\w.-]{{0,40}}(?:{_PARAMETER})[\w.-]{{0,40}}=([^\s&;'\"]+)",
    )
]
_HIDDEN = "***"


def _hidden(match: re.Match[str]) -> str:
    start, end = (position - match.start() for position in match.span(1))
    return f"{match[0][:start]}{_HIDDEN}{match[0][end:]}"


def redact(text: str, uri: str = "") -> str:
    """`text` without the secrets of any URI in it. Those of `uri` are hidden even where they stand alone."""
    for secret in (match[1] for pattern in _SECRETS for match in pattern.finditer(uri)):
        for spelling in filter(None, (secret, unquote(secret))):
            text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", _HIDDEN, text)
    for pattern in _SECRETS:
        text = pattern.sub(_hidden, text)
    return text


def is_uri(text: str) -> bool:
    return re.match(rf"\s*(?:\w+::?)*{_SCHEME}", text, re.IGNORECASE) is not None
