"""Hides secrets, by one rule, before anything is stored, shown or sent.

A secret is known by its name, by its place in a URL, header or connection string, by its format, or
because this process was told its value. Time is linear in the length of the text.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote

T = TypeVar("T")
Span = tuple[int, int]

HIDDEN = "(hidden)"

# Names are matched as lower-case words with an underscore before and after each.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"""(passw(or)?ds?|passphrase|passcode|pwd|secrets?|credentials?)_
    | _(creds|jwt|(pg|db|sql|ssh|smtp|ftp)pass)_
    | (api|access|secret|private|account|encryption|signing|subscription|licen[cs]e|master|auth
        |ssh|sas|hmac)_?keys?_
    | (access|auth|api|bearer|refresh|session|security|sas)_?tokens?_(?!(used|left|total)_)
    | _azure_sas_
    | (token|_authorization|_auth|_bearer|_cookie|_pass|_pw|_pat|_sas|_sig|_(amz|goog)_signature)_
        ((prod|production|dev|test|staging|old|new|value|header|string|b|v)_)*$""",
    re.VERBOSE,
)
# Names that say something about a secret, and other meanings of "token", "pass" and "key".
_ORDINARY_NAME = re.compile(
    r"""_(file|filename|path|dir|folder|location|name|column|col|field|feature|length|len|size|count
        |type|provider|class|impl|enabled|required|env|var|variable|arn|scope|url|uri|endpoint|host
        |region|timeout|ttl|expiry|days|age|policy|strength|score|rate|regex|pattern|method|mode
        |algorithm|helper|ref|version|label|format)s?_$
    | ^_(is|has|use|num|n|max|min)_
    | _(pad|eos|bos|unk|sep|cls|mask|oov|start|end|stop|next|page|per|split|special)_token_$
    | _(first|second|last|single|one|two|multi|forward|backward|low|high|band|must|to)_pass_$
    | _(primary|foreign|partition|sort|join|group|merge|unique|cache|row|object|hash|surrogate
        |business|natural|idempotency)_key_$""",
    re.VERBOSE,
)
# Under these names, even a plain word is a password.
_LOGIN_NAME = re.compile(
    r"""(?P<account>_\w*?(db|database|pg|postgres|sql|redis|oracle|snowflake|jdbc|smtp|ftp|ldap|ssh
        |proxy|admin|root|svc|service))?_?(passw(or)?d|pwd|passphrase|(?(account)pass|pwd))_""",
    re.VERBOSE,
)
_KEY_NAME = re.compile(r"(_secret|(api|access|secret|private)_?keys?|(access|auth|api)_?token)_$")
_LABEL = re.compile(r"[A-Za-z]++(?:[_.-](?:[A-Za-z]++|\d{1,4}+[a-z]?))*+|.*\s.*", re.DOTALL)
_LIST_ITEM = re.compile(r"""["']([^"'\n]++)["'](?!\s*+:)\s*+(?:[,)\]}]|$)""")
# These are English too, as in "unexpected token: foo" and "pass=2".
_ENGLISH = {"token", "secret", "secrets", "credential", "credentials", "auth", "pass", "sig", "pat"}
_READABLE = re.compile(r"(?:[A-Z]?[a-z]++(?:[A-Z][a-z]++)*+(?:ID)?|[A-Z]++)?\d*+")
_NO_VALUE = {"", "true", "false", "none", "null", HIDDEN}

_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?P<quoted>\\?["']\]?)?
    (?P<sign>:\ ?\w++\ =\ |[ \t]*+(?:=>?+(?!=)|:(?![:/]))[ \t]*+)
    | (?<![\w-])--(?P<flag>[\w-]++)(?:\ (?!-)|["'],\ )
    | \b(?:option|config|set|setdefault|setProperty|get|getenv|log_param)
        \(["'](?P<argument>[\w.-]++)["'],\ ?(?=["'])""",
    re.VERBOSE,
)
_QUOTED = r"""[bfr]?"(?P<double>(?:\\.|[^"\\\n])*+) | [bfr]?'(?P<single>(?:\\.|''|[^'\\\n])*+)
    | \\["'](?P<escaped>(?:(?!\\["']).)*+)"""
_SCHEME = r"(?:(?i:bearer|basic|token|negotiate|apikey)\ )?+"
# Closing punctuation belongs to the surrounding text, and `;name=` starts the next setting.
_BARE = r"""(?:(?! [;&,](?:[\w.-]{1,40}|[A-Z][A-Za-z\ ]{1,40})=
    | ["'][,:)\]}] | ["'.,;)\]}]{1,8}(?:\s|$) )\S)*+"""
_VALUE = re.compile(
    rf"""{_QUOTED} | \{{(?P<braced>(?:\}}\}}|[^}}\n])*+)
    | [\[(](?P<listed>\(hidden\)|(?:(?:"[^"\n]*+"|'[^'\n]*+')(?:,\ ?)?+)++) | {_SCHEME}({_BARE})""",
    re.VERBOSE,
)
_QUERY_VALUE = re.compile(r"""((?:(?![.,;)\]]{1,8}(?:\s|$))[^\s&"'<>\\])*+)""")
_SPACED_VALUE = re.compile(r"""([^;{"'\n]{1,200}+);""")
_REST_OF_HEADER = re.compile(rf"{_QUOTED} | {_SCHEME}((?:(?![\"'](?:[\s,)}}]|$)).)*+)", re.X)
_CODE = re.compile(r"[a-z_][a-z_.]{0,80}+(?:\(\)|[(\[][\"'])")

# A password may hold an unescaped / or @. Digits alone after the colon are a port.
_USER_AND_PASSWORD = re.compile(
    r"""(?<!file)://(?P<user>[^\s/:?\#"'<>\[,]*+):(?!\d{1,5}(?:[/,;"')]|\?\w+=))
    (?P<rest>(?:(?!://|",)\S)*+)""",
    re.VERBOSE,
)
_PAST_THE_HOST = re.compile(r"""[?&;]\w+=|/@|["'],""")
# The first group of each is the secret.
_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"https?://([\w.~%+=-]++)@(?![\w.-]++:(?!\d++(?![\w@])))",
        r"jdbc:oracle:\w{1,8}:\w{1,128}/([^\s@]{1,128})@",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+"
        r"((?:[\w+/=:,\\]|-(?!----)|\s++(?=[\w+/=]{16}|[\w+/=-]++[:=]|\S{1,16}\s++-----END))++)",
        r"Bearer (?=[a-z]*+[A-Z\d_-])([\w.~+/=-]{8,})",
        r"(?:PASSWORD|SECRET|IDENTIFIED BY) '([^'\n]{1,200})'",
        r"%(?:3[BF]|26)(?i:pwd|password|sig|token)%3D((?:(?!%3B|%26)[\w%.+~-])++)",
        r"[?&]code=(?=[a-z\d_-]*+[A-Z])(?=[A-Z\d_-]*+[a-z])([\w%+/=-]{16,})",
        r"hooks\.slack\.com/services/([\w/]++)",
        r"(?<![\w-])((?:AKIA|ASIA)[A-Z\d]{16}\b|AIza[\w-]{35}|dapi[a-f\d]{32}|hf_[A-Za-z]{34}"
        r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abpr]-|[sr]k_live_|sk-(?=[a-z-]*+[A-Z]))[\w-]{20,}"
        r"|eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*+)",
    )
]
_SHORT_SECRET_HINT = re.compile(r"[=:%'(]|--|Bearer")

# Hiding shorter or commoner values wherever they occur would garble ordinary text.
_MIN_SECRET_LENGTH = 6
_MIN_TOKEN_LENGTH = 16
_PLACEHOLDER = re.compile(
    r"""password|passwd|secret|string|postgres|default|example|changeme|disabled|enabled|required
    | testing | (.)\1* | \$\w+ | \$?\{.*\} | <.*> | \[\w*\] | %\(\w+\)s""",
    re.VERBOSE | re.IGNORECASE,
)
_KEY_FILE = re.compile(r"[\w~./ -]+\.(json|pem|key|p8|p12|pfx|jks|keytab|txt|ya?ml|ini|cfg)")

_known_secrets: dict[str, re.Pattern[str]] = {}


def redact(text: str) -> str:
    """Return the text with `(hidden)` in place of each secret in it."""
    spans = list(_secret_spans(text))
    for secret, pattern in list(_known_secrets.items()):
        if secret in text:
            spans += [match.span() for match in pattern.finditer(text)]
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def redact_setting(name: str, value: T) -> T | str:
    """Return a parameter's or a setting's value as it may be stored."""
    if _is_secret_setting(name, value):
        return HIDDEN
    redacted: T = redact_data(value)
    return redacted


def redact_settings(settings: Mapping[str, T]) -> dict[str, T | str]:
    """Return parameters or settings as they may be stored."""
    return {name: redact_setting(name, value) for name, value in settings.items()}


def redact_data(value: Any, by_name: bool = True) -> Any:
    """Return nested lists and dicts with their text redacted. Numbers are left alone.

    Turn `by_name` off where the keys are columns or aliases, which do not name a setting.
    """
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {
            key: _without_text(item)
            if by_name and _is_secret_setting(str(key), item)
            else redact_data(item, by_name)
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(redact_data(item, by_name) for item in value)
    return value


def _without_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_text(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_text, value))
    return HIDDEN if isinstance(value, str) else value


def remember_secrets(settings: Mapping[str, object]) -> None:
    """Have `redact` hide the secret ones among these values, wherever this process meets them."""
    for name, value in settings.items():
        for secret in secrets_in(name, value):
            # A log is redacted line by line, and libraries quote and escape what they are given.
            lines = [line for line in secret.splitlines() if len(line) > 15 and "-----" not in line]
            in_urls = [encode(secret, "", errors="replace") for encode in (quote, quote_plus)]
            in_urls += [quote(secret, errors="replace"), unquote(secret)]
            quoted = repr(secret), json.dumps(secret), json.dumps(secret, ensure_ascii=False)
            forms = {secret, *lines, *in_urls, *(text[1:-1] for text in quoted)}
            for form in forms - _known_secrets.keys():
                edge = "" if is_distinctive(form) else r"\b"
                _known_secrets[form] = re.compile(edge + re.escape(form) + edge)


def known_secrets() -> list[str]:
    """Return the distinctive ones among the remembered values."""
    return list(filter(is_distinctive, list(_known_secrets)))


def is_distinctive(secret: str) -> bool:
    """Return whether a value is unlike a word, a column's name or a number in ordinary data."""
    return not re.fullmatch(r"[A-Z]?[a-z_]+|\d{1,11}", secret)


def secrets_in(name: str, value: object) -> list[str]:
    """Return the secrets that a named value is or holds, leaving out placeholders and paths."""
    if not isinstance(value, str | int):
        return []
    text = str(value)
    # A plain word may be prose, or be the user's name too, as in postgresql://shop:shop@host.
    found = [
        secret
        for start, end in _secret_spans(text)
        if is_distinctive(secret := text[start:end])
        or (text[start - 1] != " " and text.count(secret) == 1)
    ]
    is_path = name in ("PWD", "OLDPWD") and text.startswith("/")
    is_path = is_path or bool(_KEY_FILE.fullmatch(text[:4096]))
    is_path = is_path or ("/" in text and os.path.exists(text))  # noqa: PTH110 - it never raises
    if _is_secret_setting(name, value) and not is_path and text.lower() != name.lower():
        found += [text.strip(), re.sub(r"^(Bearer|Basic) ", "", text.strip())]
        found += filter(is_distinctive, re.findall(r"[^,\s]++", text) if "," in text else ())
    items = [item for secret in found for item in _LIST_ITEM.findall(secret)]
    return [
        secret
        for secret in dict.fromkeys([*found, *filter(is_distinctive, items)])
        if len(secret) >= _MIN_SECRET_LENGTH and not _PLACEHOLDER.fullmatch(secret)
    ]


def certain_secrets_in(name: str, text: str) -> list[str]:
    """Return those of a constant's secrets that cannot well be a label or the name of something.

    Hiding a label by mistake costs little, but refusing a model for one stops its job.
    """
    if len(text) < _MIN_SECRET_LENGTH:
        return []
    if _is_certain(name, text):
        return secrets_in(name, text)
    return [
        secret
        for secret in secrets_in("", text)
        if (_looks_generated(secret) and not _LABEL.fullmatch(secret))
        or re.search(rf"(?i):{re.escape(secret)}@|(password|pwd)={re.escape(secret)}", text)
    ]


def first_line(error: BaseException) -> str:
    """Return the first line of a library's message, which may quote a URL."""
    return redact(str(error).strip()).partition("\n")[0]


def _is_secret_setting(name: str, value: object) -> bool:
    if isinstance(value, float) or str(value).strip().lower() in _NO_VALUE:
        return False
    words = _words(name[-200:])
    if _ORDINARY_NAME.search(words):
        return False
    # `stripe_key` and `customer_key` can be told apart only by their values.
    return bool(_SECRET_NAME.search(words)) or (
        words.endswith("_key_") and isinstance(value, str) and _looks_generated(value)
    )


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return f"_{'_'.join(_WORD.findall(name)).lower()}_"


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name))) and not _ORDINARY_NAME.search(_words(name))


def _is_certain(name: str, text: str) -> bool:
    words = _words(name[-200:])
    if login := _LOGIN_NAME.fullmatch(words):
        is_label = _LABEL.fullmatch(text) and not re.fullmatch(r"[a-z]+", text)
        return bool(login["account"]) or not is_label
    if not _is_secret_setting(name, text) or _LABEL.fullmatch(text.removeprefix("Bearer ")):
        return False
    if _KEY_NAME.search(words) or (name.isupper() and words.endswith("_password_")):
        return True
    is_mixed = all(re.search(kind, text) for kind in ("[a-z]", "[A-Z]", r"\d"))
    is_long = len(text) >= _MIN_TOKEN_LENGTH and _is_secret_name(name[-200:])
    return (is_mixed or is_long) and _looks_generated(text.removeprefix("Bearer "))


def _looks_generated(value: str) -> bool:
    if re.search(r"[\s:,]|\.[a-z]{2,7}$", value):  # A phrase, a list or a file's name.
        return False
    return not all(map(_READABLE.fullmatch, re.findall(r"[A-Za-z\d]{8,}", value)))


def _secret_spans(text: str) -> Iterator[Span]:
    if len(text) < 20 and not _SHORT_SECRET_HINT.search(text):  # As in most cells of a table.
        return
    found = [match.span(1) for pattern in _FORMATS for match in pattern.finditer(text)]
    for start, end in [*found, *_url_passwords(text), *_assigned_secrets(text)]:
        if start < end and not text.startswith(HIDDEN, start):
            yield start, end


def _url_passwords(text: str) -> Iterator[Span]:
    for match in _USER_AND_PASSWORD.finditer(text):
        start, end = match.span("rest")
        if (first_at := text.find("@", start, end)) < 0:
            continue
        past_the_host = _PAST_THE_HOST.search(text, first_at, end)
        yield start, text.rfind("@", start, past_the_host.start() if past_the_host else end)
        if text[start:first_at] in ("", "x-oauth-basic"):  # Then the user is the token.
            yield match.span("user")


def _assigned_secrets(text: str) -> Iterator[Span]:
    position = 0
    while match := _ASSIGNMENT.search(text, position):
        position = match.end()
        if (value := _secret_after(match)) and value.lastindex:
            position = value.end()
            if value[value.lastindex].lower() not in _NO_VALUE:
                yield value.span(value.lastindex)


def _secret_after(assignment: re.Match[str]) -> re.Match[str] | None:
    """Match the value that follows `name=`, `name:` or `--name`, if it is a secret."""
    text, (start, end) = assignment.string, assignment.span()
    name = (assignment["name"] or assignment["flag"] or assignment["argument"])[-200:]
    before, sign = text[start - 1 : start], assignment["sign"] or ""
    if before in ("?", "&") and sign == "=":
        first = _QUERY_VALUE.match(text, end, end + 100)
        if name.lower() == "signature" or (first and _is_secret_setting(name, first[0])):
            return _QUERY_VALUE.match(text, end)
        return None
    if not _is_secret_name(name) or _CODE.match(text, end):
        return None
    is_label = sign.strip() in (":", "") and not assignment["quoted"]
    if before == "/" and is_label:  # A path, and then what is said of it.
        return None
    if is_label and sign and name.lower().endswith(("authorization", "cookie")):
        return _REST_OF_HEADER.match(text, end)
    if name.lower() in _ENGLISH and (first := _VALUE.match(text, end, end + 100)):
        word = first[first.lastindex or 0]
        is_prose = is_label and sign and (word.isalpha() or len(word) < _MIN_SECRET_LENGTH)
        if (is_prose and not _looks_generated(word)) or re.fullmatch(r"[\d.,]{1,5}", word):
            return None
    is_odbc = ";" in text[max(0, start - 2) : start]
    return (is_odbc and _SPACED_VALUE.match(text, end)) or _VALUE.match(text, end)
