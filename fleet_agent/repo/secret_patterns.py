"""Detect secrets by file name, by the format of a value, and by the name that a value is assigned to."""

import re
import string
from collections.abc import Iterator

MASK = "***"
Masks = dict[str, str]  # a piece of text, and what is shown in its place

_SECRET_FILE = re.compile(
    r"(^|/)(\.env(\.(?!example|sample|template)[^/]*)?|[^/]+\.env|\.envrc|\.netrc|\.pypirc|\.npmrc|\.pgpass"
    r"|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|[^/]*\.(pem|key|p12|pfx|token)"
    r"|\.?(secrets?|credentials?|token)(\.(json|ya?ml|toml|ini|cfg|txt))?)$",
    re.I,
)
_DATA_FILE = re.compile(r"\.(ini|cfg|conf|cnf|toml|ya?ml|json|properties|tfvars|xml)$")
_SETTINGS_MODULE = re.compile(r"settings|config|secrets|credentials")
_TRANSLATIONS = re.compile(r"(^|/)(locales?|i18n|l10n|lang|translations?|messages)[/._]")

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.{0,8000}?)-----END ", re.S)
_KNOWN_TOKEN_FORMAT = re.compile(
    r"(?<![\w-])(?:(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|[sr]k_live_|whsec_|sk-|hf_|npm_|pypi-|SG\.)(?=[\w-]*\d)[\w-]{20,})"
)
_URL_PASSWORD = re.compile(r"://[^\s:/@'\"]*:([^\s/@'\"]+)@")
_BEARER = re.compile(r"(?:Bearer|Basic) ([\w+/=.~-]+)")
# Searching for a name's last word is far quicker than trying a whole name at each place.
_ASSIGNMENT = re.compile(
    r"""(?P<word>pass(?:word|wd|phrase)?|pwd|secret|token|key|salt)(?:["']\]?|: ?&?str(?:ing)?)?"""
    r"""(?P<sign>[ \t]*(?::=|=>|[=:>]|(?<=["']),)[ \t]*)"""
    r"""(?:b?(?P<quote>["'])(?P<quoted>[^\n]{0,500}?)(?P=quote)|(?P<bare>[^\s"'<]{1,500}))""",
    re.I,
)
_NAME_LETTERS = string.ascii_letters + string.digits + "_.-"
_CREDENTIAL_NAME = re.compile(
    r"(passw(or)?d|passphrase|[_.-]pass|pwd|secret|(api|access|secret|private|signing|auth)[_.-]?(key|token))$", re.I
)
_PLACEHOLDER = re.compile(
    r"^[$%<{(\[*/~!&]|\$[{(]|\{[\w.]*\}|%[s(]|\*\*\*|\.\.\.|xxxx|://|example|your[_-]|change[_-]?me|dummy|placeholder"
    r"|^(true|false|none|null|yes|no|str|string|required|optional)$",
    re.I,
)
_LABEL = re.compile(r"^\D*(pass|pwd|secret|token|key)\D*$", re.I)  # a field, a label or a variable
_NAME_OR_CODE = re.compile(r"^[A-Za-z_][\w.]*[,;)]*$|[(\[{]")

_SETTING = re.compile(r"""([\w.-]{1,80})["'\]]*[ \t]*[=:][ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\s,{\[]+))""")
_WHOLE_LINE = re.compile(r"^[ \t]*(?:export[ \t]+)?([\w.-]{1,80})[ \t]*=(.*)", re.M)  # a value may hold any character
_SECRET_NAME = re.compile(r"key|token|secret|passw|pwd|credential|auth|dsn|salt|private", re.I)
_PASSWORD = re.compile(r"(?:://[^\s:/@]*:|\bpassword )([^\s@]+)")  # in a URL, or in a .netrc
_TOKEN = re.compile(r"^[\w+/=.:-]{12,}$", re.M)  # a line that is one opaque word, as in a PEM file
_ORDINARY = re.compile(r"true|false|none|null|localhost|127\.0\.0\.1|[\d.]{1,7}|[a-z]{1,5}", re.I)


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_FILE.search(path))


def listed_values(path: str, text: str) -> list[str]:
    """Return all values in a secrets file. For any other file, return the values with secret-like names."""
    text = text.replace("\r", "")
    settings = [(found[1], found[2] or found[3] or found[4] or "") for found in _SETTING.finditer(text)]
    lines = [rest.partition(" #")[0] for name, rest in _WHOLE_LINE.findall(text) if _SECRET_NAME.search(name)]
    values = [item.strip(" \t\"'[]") for rest in lines for item in (rest, *rest.split(","))]
    values += [value for name, value in settings if is_secret_file(path) or _SECRET_NAME.search(name)]
    values += _PASSWORD.findall(text)
    if is_secret_file(path) or text.count("\n") < 2:
        values += _TOKEN.findall(re.sub(r"^\w+=[^=\n].*", "", text, flags=re.M))
    return [value for value in values if value and not _ORDINARY.fullmatch(value)]


def shaped_secrets(text: str) -> Masks:
    """Return masks for the lines of private keys, and for tokens with a known prefix such as `ghp_`."""
    bodies = (body.replace("\\n", "\n") for body in _PRIVATE_KEY.findall(text))
    lines = [line for body in bodies for line in re.findall(r"[A-Za-z0-9][A-Za-z0-9+/=]{11,}", body)]
    return dict.fromkeys([*filter(_is_distinctive, lines), *_KNOWN_TOKEN_FORMAT.findall(text)], MASK)


def named_secrets(text: str, path: str = "") -> Masks:
    """Return masks for values that only their context shows to be secrets. Without a path, the text is code.

    A plain word is masked only together with its context, since it may mean something else in another place.
    """
    masks: Masks = {}
    for value, context in _secrets_with_context(text, path):
        if _is_distinctive(value):
            masks[value] = MASK
        else:
            before, _, after = context.rpartition(value)
            masks[context] = before + MASK + after
    return masks


def _secrets_with_context(text: str, path: str) -> Iterator[tuple[str, str]]:
    for found in _URL_PASSWORD.finditer(text):
        if not _PLACEHOLDER.search(found[1]) and not _LABEL.match(found[1]):
            yield found[1], found[0]
    yield from ((found[1], found[0]) for found in _BEARER.finditer(text) if _looks_random(found[1]))
    if not _TRANSLATIONS.search(path):
        for found in _ASSIGNMENT.finditer(text):
            if value := _assigned_secret(found, path):
                yield value, found[0]


def _assigned_secret(found: re.Match[str], path: str) -> str:
    """Return the assigned value if it is a secret, and otherwise ""."""
    value = found["quoted"] if found["quote"] else found["bare"].rstrip(",;")
    if len(value) < 4 or _PLACEHOLDER.search(value) or _LABEL.match(value):
        return ""
    before = found.string[max(0, found.start() - 40) : found.start()]
    name = before[len(before.rstrip(_NAME_LETTERS)) :] + found["word"]
    is_data = bool(_DATA_FILE.search(path)) or is_secret_file(path)
    is_shell = name.isupper() and found["sign"] == "=" and not path.endswith(".py") and value.isalnum()
    if found["bare"] and not is_data and not is_shell and _NAME_OR_CODE.search(value):
        return ""
    is_argument = "," in found["sign"]  # as in getenv("KEY", "default")
    if not _CREDENTIAL_NAME.search(name) or (is_argument and not name.isupper()):
        return value if _looks_random(value) else ""
    if (is_data or _SETTINGS_MODULE.search(path)) and not is_argument:
        return value
    return value if _is_distinctive(value) and " " not in value else ""


def _is_distinctive(value: str) -> bool:
    """Return whether the value is unlikely to occur in ordinary code or prose."""
    return len(value) >= 7 and bool(re.search(r"[A-Za-z]", value) and re.search(r"[\d!@#$%^&+=]|-\w+-", value))


def _looks_random(value: str) -> bool:
    """Return whether the value looks like a generated key rather than a name."""
    digits = sum(map(str.isdigit, value))
    return bool(re.fullmatch(r"(?=.*[A-Za-z]{2})[\w+/=.~-]{12,}", value, re.A)) and digits >= 3
