"""The model's requests to read and to search, in plain text."""

import re

_REQUEST = re.compile(r"^[ \t>*`-]*(?:\d+\. )?(READ|FIND|SEARCH)[*:]* +(\S.*?)[ \t]*$", re.M)


def requests_in(text: str) -> list[tuple[str, str]]:
    """Return each request's verb and subject."""
    found = ((verb, _unquoted(subject)) for verb, subject in _REQUEST.findall(text))
    return list(dict.fromkeys(request for request in found if request[1]))


def _unquoted(subject: str) -> str:
    subject = (quoted[1] if (quoted := re.match(r"`([^`]+)`\s", subject)) else subject).strip("`*")
    return subject[1:-1] if len(subject) > 2 and subject[0] == subject[-1] in "'\"" else subject
