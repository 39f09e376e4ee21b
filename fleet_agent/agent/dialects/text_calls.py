"""Tool calls that a server left in the reply's text, in each model family's own syntax."""

import re

from fleet_agent.agent.actions import Action, Malformed
from fleet_agent.agent.dialects.calls import JSON, actions_of_call, is_tool

_NAME = r"(?P<name>[\w.-]+)"
# The start of a call, its end, and one of its arguments.
_TAGGED = [
    (re.compile(start), re.compile(end), re.compile(argument, re.S))
    for start, end, argument in (
        (  # Qwen3-Coder and Qwen3.5
            rf'<(?:function=|(?:function|invoke) name=)"?{_NAME}"?>(?!\s*\{{)',
            r"</function>|</invoke>|</tool_call>",
            r'<parameter(?:=| name=)"?(\w+)"?>\n?(.*?)\n?(?:</parameter>|(?=<parameter[= ])|\Z)',
        ),
        (  # GLM
            rf"<tool_call>{_NAME}(?=\s*(<arg_key>|</tool_call>|$))",
            r"</tool_call>",
            r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
        ),
        (  # Gemma
            rf"(?:<\|tool_call>|<start_function_call>)call:{_NAME}\{{",
            r"\}\s*(<tool_call\|>|<end_function_call>)",
            r'(\w+):\s*(?:(?:<\|"\|>|<escape>)(.*?)(?:<\|"\|>|<escape>)|(\[.*?\]|[^,]*))',
        ),
    )
]
# A name that JSON arguments follow: Devstral, gpt-oss and Llama.
_NAMED_JSON = [
    re.compile(rf"\[TOOL_CALLS\]{_NAME}(\[CALL_ID\]\w+)?(\[ARGS\]|(?=\{{))"),
    re.compile(rf"\bto={_NAME}.{{0,80}}?<\|message\|>"),
    re.compile(rf"<function={_NAME}>"),
]
_OBJECT = re.compile(r'\{\s*("(name|tool|function|type|arguments)"|$)')


def call_at(line: str, following: str) -> tuple[list[Action], str] | None:
    """Return the actions of the first call that starts in the line, and the text after it."""
    text = f"{line}\n{following}"
    for start, end, argument in _TAGGED:
        if opened := start.search(line):
            closed = end.search(text, opened.end())
            if not closed:
                return [Malformed(f"The call of `{opened['name']}` has no closing tag.")], ""
            pairs = argument.findall(text[opened.end() : closed.start()])
            arguments = {key: "".join(value) for key, *value in pairs}
            return actions_of_call(opened["name"], arguments), text[closed.end() :]
    for start in _NAMED_JSON:
        if opened := start.search(line):
            rest = text[opened.end() :].lstrip()
            _, size = _json_at(rest)
            return actions_of_call(opened["name"], rest[: size or None]), rest[size:] if size else ""
    if opened := _OBJECT.search(line):
        return _object_call(text[opened.start() :], is_announced="<tool_call>" in line or "[TOOL_CALLS]" in line)
    return None


def _object_call(text: str, is_announced: bool) -> tuple[list[Action], str] | None:
    """Read `{"name": ..., "arguments": ...}`. Other JSON is no call."""
    call, size = _json_at(text)
    if not isinstance(call, dict):
        named = re.match(r'\{\s*"name":\s*"([\w.]+)",\s*"(?:arguments|parameters)":', text)
        return ([Malformed(f"The call of `{named[1]}` is not valid JSON.")], "") if named else None
    if isinstance(call.get("function"), dict):
        call = call["function"]
    name = call.get("name") or call.get("tool") or call.get("function")
    arguments = next((call[key] for key in ("arguments", "parameters", "args", "input") if key in call), None)
    if isinstance(name, str) and arguments is not None and (is_announced or "arguments" in call or is_tool(name)):
        return actions_of_call(name, arguments), text[size:]
    return None


def _json_at(text: str) -> tuple[object, int]:
    try:
        return JSON.raw_decode(text)
    except (ValueError, RecursionError):
        return None, 0
