"""The `Task` model. `task_file.py` reads one from YAML, and `settings.py` merges other settings into it."""

import difflib
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import ErrorDetails

StrategyName = Literal["fleet", "fleet-logits", "fleet-prefixes", "paper", "sampling", "refining"]
SandboxKind = Literal["auto", "docker", "local"]
GeneratorName = Literal["names", "history", "templates", "conversation", "model"]
Precision = Literal["auto", "packed", "float32", "bfloat16", "float16", "4bit"]
DEFAULT_TIME_LIMIT = 3600.0


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _split_arguments(value: Any) -> Any:
    return shlex.split(_forward_slashes(value)) if isinstance(value, str) else value


def _forward_slashes(text: str) -> str:
    """Replace the backslashes in a path, but not in the test id that may follow it, nor in an option."""
    path, mark, rest = text.partition("::")
    return text if text.startswith("-") else path.replace("\\", "/") + mark + rest


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("contains a NUL character")
    return text


def _as_assignments(value: Any) -> Any:
    return [f"{name}={text}" for name, text in value.items()] if isinstance(value, dict) else _as_list(value)


def _check_variable(entry: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", entry.partition("=")[0]):
        raise ValueError("should be NAME or NAME=VALUE")
    return entry


def _check_relative(pattern: str) -> str:
    if pattern.startswith("/") or ".." in pattern.split("/") or not pattern.strip("./"):
        raise ValueError("should be a path or a glob inside the repository")
    return pattern


def _server_url(text: str) -> str:
    text = text.strip()
    if "://" not in text:
        text = f"http://{text}"
    url = urlsplit(text)
    if url.username is not None or url.query or url.fragment:
        raise ValueError("should not contain credentials or a query. Put the API key in FLEET_AGENT_API_KEY")
    is_one_word = text.isprintable() and " " not in text
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or not is_one_word:
        raise ValueError("should be a URL such as http://localhost:11434")
    return text


def _split_words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _binary_units(value: Any) -> Any:
    """Read `512m` as Docker does, in powers of two."""
    return re.sub(r"(?i)^([\d.]+\s*[kmg])$", r"\1iB", value) if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_check_no_nul)]
Name = Annotated[Text, Field(min_length=1)]
PathText = Annotated[Name, AfterValidator(_forward_slashes)]
Paths = Annotated[list[PathText], BeforeValidator(_as_list)]
Arguments = Annotated[list[Annotated[Text, AfterValidator(_forward_slashes)]], BeforeValidator(_split_arguments)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SandboxSettings(Strict):
    kind: SandboxKind = "auto"
    image: Name | None = None
    setup: Annotated[list[Name], BeforeValidator(_as_list)] = []
    timeout: Seconds | None = None
    memory: Annotated[ByteSize, BeforeValidator(_binary_units), Field(ge=64 * 2**20, le=2**50)] = ByteSize(2 * 2**30)
    env: Annotated[list[Annotated[Text, AfterValidator(_check_variable)]], BeforeValidator(_as_assignments)] = []
    include: Annotated[list[Annotated[PathText, AfterValidator(_check_relative)]], BeforeValidator(_as_list)] = []
    ports: Annotated[list[Annotated[int, Field(ge=1, le=65535)]], BeforeValidator(_as_list)] = []
    network: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value


class Task(Strict):
    prompt: Text = ""
    repo: Path = Path(".")
    files: Paths = []
    tests: Arguments | None = None  # an empty list is pytest with no arguments
    command: Name | None = None
    holdout: Arguments = []
    context: Paths = []
    model: Name = "auto"
    server: SkipJsonSchema[Annotated[Name, AfterValidator(_server_url)] | None] = None
    context_tokens: Annotated[int, Field(ge=1024, le=2**24)] | None = None
    parallel: Annotated[int, Field(ge=1, le=256)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    thinking_tokens: Annotated[int, Field(ge=0, le=2**24)] | None = None
    reward_model: Name = "auto"
    device: Name = "auto"
    precision: Precision = "auto"
    strategy: StrategyName = "fleet"
    generators: Annotated[list[GeneratorName], BeforeValidator(_split_words), Field(min_length=1)] = [
        "names",
        "history",
        "templates",
        "model",
    ]
    base: Name | None = None
    min_confidence: Literal["low", "medium", "high"] = "medium"
    update_tests: bool = False
    priors: Path | None = None
    attempts: Annotated[int, Field(ge=1, le=10**6)] | None = None
    time_limit: Seconds | None = None
    sandbox: SandboxSettings = SandboxSettings()

    @property
    def has_tests(self) -> bool:
        return self.tests is not None or self.command is not None

    @property
    def seconds(self) -> float:
        """The time limit, or its default."""
        return self.time_limit or DEFAULT_TIME_LIMIT

    @property
    def converses(self) -> bool:
        """Whether a model may be used in a conversation."""
        return bool({"model", "conversation"} & set(self.generators)) or not self.has_tests

    @property
    def infills(self) -> bool:
        """Whether a model may rewrite single spans of code. Only a model in this process can."""
        if self.server:
            return False
        return "model" in self.generators or not (self.has_tests or "conversation" in self.generators)

    def without_values(self) -> "Task":
        """Return a copy that is safe to store: `sandbox.env` keeps its names but not its values."""
        names = [entry.partition("=")[0] for entry in self.sandbox.env]
        return self.model_copy(update={"sandbox": self.sandbox.model_copy(update={"env": names})})


def explain(error: ErrorDetails) -> str:
    """Convert a pydantic validation error to a message for the user."""
    keys = [str(part) for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "extra_forbidden":
        known = list((SandboxSettings if len(keys) > 1 else Task).model_fields)
        nested = [f"sandbox.{key}" for key in SandboxSettings.model_fields if key == keys[-1]]
        close = nested or difflib.get_close_matches(keys[-1].lower(), known, 1)
        hint = f"Did you mean `{close[0]}`?" if close else f"The keys are: {', '.join(known)}."
        return f"unknown key `{'.'.join(keys)}`. {hint}"
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    given = "" if {"env", "server"} & set(keys) else f" (got {str(error['input'])[:60]!r})"
    return f"`{'.'.join(keys)}`: {cause}{given}"
