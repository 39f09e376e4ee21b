"""Small repositories, tiny models and a scripted strategy."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from fleet_agent.cli import main
from fleet_agent.core.candidate import Candidate, Origin, Trace
from fleet_agent.judge.verification import FinalCheck
from fleet_agent.repairs.small_model.editor import Editor
from fleet_agent.repairs.small_model.prompts import compose

ROOT = Path(__file__).parent.parent
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
COMMAND = [sys.executable, "-m", "fleet_agent"]
CALC = {
    "calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n",
    "test_calc.py": """
        from calc import add, double

        def test_add():
            assert add(2, 3) == 5

        def test_zero():
            assert add(2, 0) == 2

        def test_double():
            assert double(4) == 8
        """,
}
NO_MODEL = "names,history,templates"
FIX = {"add": ["return a + b"]}


def lacking(reason):
    """Skip a test on a developer's machine, and never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def lay_out(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def committed(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=Start")
    return folder


def commit(folder, subject, files):
    git(lay_out(folder, files), "add", "--all")
    git(folder, "commit", "--quiet", f"--message={subject}")
    return folder


def environment(folder, *paths):
    """A project's .venv. It borrows our pytest, so that nothing is downloaded or compiled."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    packages = next((folder / ".venv").glob("lib/*/site-packages"))
    ours = Path(pytest.__file__).parent.parent
    borrowed = ("pytest", "pytest-*", "_pytest", "pluggy*", "iniconfig", "packaging", "pygments", "py.py")
    subprocess.run(["cp", "-a", *(path for name in borrowed for path in ours.glob(name)), packages], check=True)
    (packages / "project.pth").write_text("".join(f"{path}\n" for path in paths))
    return packages


def changed_lines(result):
    """The patch's added and removed lines."""
    lines = result.patch.read_text().splitlines()
    return [line for line in lines if line.startswith(("+", "-")) and not line.startswith(("+++", "---"))]


def verify(suite, baseline, changes, fixed):
    """The final check alone."""
    with closing(FinalCheck(suite, Candidate.of_changes(baseline, changes, Origin("", "", "")), fixed)) as check:
        return check.result()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def invoke(*arguments, env=None):
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)


def result_of(*arguments, env=None):
    """The command's one line of JSON, whose exit code must be the process's."""
    name, *rest = arguments
    done = invoke(name, "--json", *rest, env=env)
    result = json.loads(done.stdout)
    assert result["exit_code"] == done.exit_code
    return result


def scripted_edits(span, script):
    """Yields the script's bodies for the span of that name, as edits. A callable is called, to cause trouble."""
    editor = Editor(span)
    for body in script.get(span.name or span.source.path, ()):
        if callable(body):
            body()
        elif span.kind != "function":
            yield editor.edit("\n" + body)
        elif span.opening and not span.head.endswith(":"):  # the signature is yet to be written too
            yield editor.edit(body)
        else:
            yield editor.edit("\n" + textwrap.indent(body, " " * (len(span.head) - len(span.head.lstrip(" ")) + 4)))


class ScriptedGenerator:
    """Stands where the model would, and loads none. It notes the prompt that a model would have been given."""

    def __init__(self, site, script, seen):
        self.site, self.seen, self.edits = site, seen, scripted_edits(site.span, script)
        self.request, self.head = compose(site.span, site.context)
        self.tested = {Editor(site.span).old_key}

    def ask(self, baseline, count):
        if self not in self.seen:
            self.seen.append(self)
        for edit in self.edits:
            if edit and edit.key not in self.tested:
                self.tested.add(edit.key)
                origin = Origin("model", self.site.span.label, "scripted", self.site.group, 5.0)
                return [Candidate(baseline, edit.edits, origin, Trace(self.request, self.head, edit.body))]
        return []

    def tell(self, candidate, evaluation):
        return ()


class Scripted:
    """A decoding strategy that follows a script, for tests of what lies between the loop and a loaded model."""

    def __init__(self, frame, script, seen):
        self.frame, self.seen, self.edits = frame, seen, scripted_edits(frame.site.span, script)
        seen.append(frame)

    def propose(self):
        from fleet_agent.repairs.small_model.proposal import Proposal

        edit = next(filter(self.frame.admit, self.edits), None)
        return edit and Proposal(self.frame, edit, "scripted", [], [])

    def learn(self, proposal, verdict):
        return ()


def byte_tokenizer(chat=True):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>")
    if chat:
        tokenizer.chat_template = (
            "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
            "{% if add_generation_prompt %}assistant:{% endif %}"
        )
    return tokenizer


def tiny_config(kind, **more):
    from transformers import AutoConfig

    sizes = {"vocab_size": 257, "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 4096, "bos_token_id": None, "eos_token_id": 256, "pad_token_id": None}
    if kind != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    # Large weights, so that the logits are far enough apart to have one greedy path.
    return AutoConfig.for_model(kind, **sizes | {"initializer_range": 0.3} | more)


def save_tiny(folder, kind="llama", head="AutoModelForCausalLM", chat=True, **more):
    import torch
    import transformers

    torch.manual_seed(0)
    getattr(transformers, head).from_config(tiny_config(kind, **more)).save_pretrained(folder)
    byte_tokenizer(chat).save_pretrained(folder)
    return str(folder)
