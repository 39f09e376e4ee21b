"""Conversations under the kinds of chat template that current models have."""

import pytest

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.chat import Message, Request, Tool
from fleet_agent.models.local.tokenizer import PretrainedTokenizer
from fleet_agent.models.local.vocabulary import Vocabulary
from fleet_agent.models.thinking import split_thoughts
from tests.support import byte_tokenizer

FINAL = "<|channel|>final<|message|>"
CHANNELS = (
    "{# <|channel|>analysis<|message|> #}"
    "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>"
    "{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
)
PLAIN = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}assistant:"
SWITCHED = (
    "{% set empty = '<think></think>' %}{% for m in messages %}{{ m.role }}:"
    "{{ empty if m.role == 'assistant' and preserve_thinking }}{{ m.content }}<|end|>{% endfor %}"
    "assistant:{{ empty if enable_thinking is false else '<think>' }}"
)
ANALYSIS = "<|channel|>analysis<|message|>"
DECLARING = "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
CHANNELS_WITH_CALLS = (
    DECLARING + "{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}" + ANALYSIS + "{{ m.thinking }}"
    "<|end|>to={{ m.tool_calls[0].function.name }}{{ m.tool_calls[0].function.arguments | tojson }}"
    "{% else %}<|message|>{{ m.content }}{% endif %}<|end|>{% endfor %}<|start|>assistant"
)
TOOLS = [Tool(name="read", description="Read.", parameters={})]
TALK = [("user", "Fix it.")]


def prompt(vocabulary, turns=TALK, may_think=False, **fields):
    messages = [Message(role=role, content=text) for role, text in turns]
    return vocabulary.chat(Request(messages=messages, most_tokens=9, may_think=may_think, **fields))[0]


def under(template):
    """Return a vocabulary, and the function that spells out tokens."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<|start|>", "<|channel|>", "<|message|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>"])
    tokenizer.chat_template = template
    return Vocabulary(PretrainedTokenizer(tokenizer), []), tokenizer.decode


def test_a_model_with_channels_replies_in_the_final_one():
    vocabulary, spell = under(CHANNELS)
    assert spell(prompt(vocabulary)).endswith(f"Fix it.<|end|><|start|>assistant{FINAL}")
    assert spell(vocabulary.frame("Fix it.", "def f():", "")[0]).endswith(f"assistant{FINAL}def f():")
    assert vocabulary.text(prompt(vocabulary)).endswith("assistantfinal")  # the rest are control tokens
    assert spell(list(under(PLAIN)[0].chat_stop_tokens)) == "<|end|>"


@pytest.mark.parametrize("template", [CHANNELS, SWITCHED, PLAIN])
def test_the_next_turn_starts_with_this_one_and_its_reply(template):
    vocabulary, _ = under(template)
    said = [*prompt(vocabulary), *vocabulary.encode("Done.")]
    assert prompt(vocabulary, [*TALK, ("assistant", "Done."), ("user", "No.")])[: len(said)] == said


def test_thinking_is_off_where_it_can_be_and_a_begun_reply_is_never_part_of_the_thoughts():
    vocabulary, spell = under(SWITCHED)
    assert spell(prompt(vocabulary, start="def")).endswith("assistant:<think></think>def")
    vocabulary, spell = under(PLAIN + "{{ '<think>\\n' }}")
    assert spell(prompt(vocabulary)).endswith("assistant:<think>\n")
    for tokens in (prompt(vocabulary, start="def"), vocabulary.frame("Fix it.", "def", "")[0]):
        assert spell(tokens).endswith("assistant:<think>\n\n</think>\n\ndef")


@pytest.mark.parametrize(
    ("template", "closed"),
    [
        (SWITCHED, "assistant:<think>Hm.</think>def"),
        (PLAIN + "{# <think> #}", "assistant:<think>Hm.</think>def"),
        (
            CHANNELS,
            f"assistant<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{FINAL}def",
        ),
    ],
)
def test_finished_thoughts_are_closed_before_the_start(template, closed):
    vocabulary, spell = under(template)
    assert spell(prompt(vocabulary, may_think=True, thinking="Hm.", start="def")).endswith(closed)


def test_tools_are_declared_where_the_template_has_a_place_for_them():
    vocabulary, spell = under(DECLARING + PLAIN)
    assert spell(prompt(vocabulary, tools=TOOLS)) == "[read]user:Fix it.<|end|>assistant:"
    assert vocabulary.template.supports_tools and not under(PLAIN)[0].template.supports_tools


@pytest.mark.parametrize(
    ("guard", "role"), [("", "tool"), ("{{ raise_exception('no') if messages[-1].role == 'tool' }}", "user")]
)
def test_a_call_is_read_back_as_written_and_its_result_is_a_tools_where_the_template_allows(guard, role):
    vocabulary, spell = under(guard + DECLARING + PLAIN)
    tokens = prompt(vocabulary, [*TALK, ("assistant", "<tool_call>x<|end|>"), ("user", "<tool_call>")], tools=TOOLS)
    assert spell(tokens).endswith(f"assistant:<tool_call>x<|end|><|end|>{role}:<tool_call><|end|>assistant:")
    pieces = [spell([token]) for token in tokens]
    assert (pieces.count("<tool_call>"), pieces.count("<|end|>")) == (1, 3)


@pytest.mark.parametrize(
    "header", ["<|channel|>commentary to=functions.read", " to=functions.read<|channel|>commentary"]
)
def test_a_model_with_channels_thinks_calls_and_is_shown_its_thoughts_with_the_result(header):
    vocabulary, spell = under(CHANNELS_WITH_CALLS)
    assert spell(prompt(vocabulary, may_think=True, tools=TOOLS)).endswith("<|end|><|start|>assistant")
    assert "<|end|>" not in spell(list(vocabulary.chat_stop_tokens))  # which follows the thoughts
    thoughts, call = split_thoughts(f'{ANALYSIS}Hm.<|end|><|start|>assistant{header} json<|message|>{{"path": "a"}}')
    reply = Message(role="assistant", content=call, thinking=thoughts)
    request = Request(messages=[reply, Message(role="user", content="A")], most_tokens=9, tools=TOOLS)
    assert 'Hm.<|end|>to=read{"path": "a"}<|end|><|start|>tool<|message|>A' in spell(vocabulary.chat(request)[0])
    assert spell(vocabulary.end_of_thoughts(request)) == "<|end|><|start|>assistant<|channel|>commentary"
    fork = prompt(vocabulary, may_think=True, tools=TOOLS, thinking=thoughts, start=call[:-3])
    assert spell(fork).endswith(f"{ANALYSIS}Hm.<|end|><|start|>assistant{call[:-3]}")


def test_a_template_that_refuses_a_conversation_is_quoted():
    vocabulary, _ = under("{{ raise_exception('one turn only') if messages[1:] }}" + PLAIN)
    with pytest.raises(EnvironmentFault, match="refuses the conversation: one turn only"):
        prompt(vocabulary, [("user", "a"), ("assistant", "b"), ("user", "c")])
