"""The secrets among the files that the tests are given, so that no message, stored run or request holds them."""

import re
from collections.abc import Collection, Mapping

_SECRET_FILE = re.compile(
    r"(^|/)(\.env(\.(?!example|sample|template)[^/]*)?|[^/]+\.env|\.envrc|\.netrc|\.pypirc|\.npmrc|\.pgpass"
    r"|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|[^/]*\.(pem|key|p12|pfx|token)"
    r"|\.?(secrets?|credentials?|token)(\.(json|ya?ml|toml|ini|cfg|txt))?)$",
    re.I,
)
_SETTING = re.compile(r"""([\w.-]{1,80})["'\]]*[ \t]*[=:][ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\s,{\[]+))""")
_WHOLE_LINE = re.compile(r"^[ \t]*(?:export[ \t]+)?([\w.-]{1,80})[ \t]*=(.*)", re.M)  # a value may hold any character
_SECRET_NAME = re.compile(r"key|token|secret|passw|pwd|credential|auth|dsn|salt|private", re.I)
_PASSWORD = re.compile(r"(?:://[^\s:/@]*:|\bpassword )([^\s@]+)")  # in a URL, or in a .netrc
_TOKEN = re.compile(r"^[\w+/=.:-]{12,}$", re.M)  # a line that is one opaque word, as in a PEM file
_ORDINARY = re.compile(r"true|false|none|null|localhost|127\.0\.0\.1|[\d.]{1,7}|[a-z]{1,5}", re.I)
_MOST_BYTES, _MOST_VALUES = 2**18, 2000


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_FILE.search(path))


def secret_values(files: Mapping[str, bytes], included: Collection[str]) -> tuple[str, ...]:
    """Return every value in a file that is named as secrets are. Of another `--include` file, those named so."""
    values: list[str] = []
    for path in (path for path in files if is_secret_file(path) or path in included):
        content = files[path]
        if len(content) <= _MOST_BYTES and b"\0" not in content:
            text = content.decode(errors="replace").replace("\r", "")
            settings = [(found[1], found[2] or found[3] or found[4] or "") for found in _SETTING.finditer(text)]
            lines = [rest.partition(" #")[0] for name, rest in _WHOLE_LINE.findall(text) if _SECRET_NAME.search(name)]
            values += [item.strip(" \t\"'[]") for rest in lines for item in (rest, *rest.split(","))]
            values += [value for name, value in settings if is_secret_file(path) or _SECRET_NAME.search(name)]
            values += _PASSWORD.findall(text)
            if is_secret_file(path) or text.count("\n") < 2:
                values += _TOKEN.findall(re.sub(r"^\w+=[^=\n].*", "", text, flags=re.M))
    return tuple(dict.fromkeys(value for value in values if value and not _ORDINARY.fullmatch(value)))[:_MOST_VALUES]
