"""Devices that CI lacks, through stand-ins for torch's own answers, and tokenizers that change a text."""

import re
import runpy
import sys
import unicodedata
from types import ModuleType

import pytest
import torch
from tokenizers import normalizers

from fleet_agent.config.task import Task
from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.local import catalogue, hardware, opening, profiles, sizes
from fleet_agent.models.local.loading import load
from fleet_agent.models.local.pretrained import load_module
from fleet_agent.models.local.tokenizer import PretrainedTokenizer
from fleet_agent.models.local.vocabulary import Vocabulary
from fleet_agent.pipeline import machine_checks
from tests.models.local import families
from tests.support import ROOT, byte_tokenizer, invoke, lay_out, save_tiny

CPU = torch.device("cpu")


def test_a_card_that_only_emulates_bfloat16_gets_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert hardware.pick_precision("auto", torch.device("cuda")) == "float16"


def test_blocks_that_torch_has_cached_count_as_free(monkeypatch):
    for name, answer in {"mem_get_info": (100, 9000), "memory_reserved": 8000, "memory_allocated": 500}.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, answer=answer: answer)
    assert hardware.free_memory(torch.device("cuda")) == 7600


def test_a_driver_that_torch_cannot_use_is_named(tiny, tmp_path, monkeypatch):
    (lay_out(tmp_path, {"nvidia-smi": ""}) / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    said = []
    load(tiny, say=said.append)
    assert "NVIDIA driver" in said[0] and "NVIDIA driver" in invoke("doctor", "--model", tiny).output


def test_no_use_of_the_network_turns_a_lack_of_memory_into_a_crash(tiny):
    def refuse(*_):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9.0 GB)")

    model = load(tiny, "cpu")
    steps = model.engine.score([1, 2], [[3]])[0]
    model.network.head.register_forward_pre_hook(refuse)
    for use in (
        lambda: model.engine.score([4, 5], [[6, 7, 8]]),
        lambda: model.engine.measure(steps),
        lambda: profiles.measure(model.network, model.vocabulary, profiles.Sample()),
    ):
        with pytest.raises(EnvironmentFault, match="ran out of memory"):
            use()


def test_the_estimate_for_a_mixture_at_four_bits_is_what_it_takes(tmp_path):
    save_tiny(tmp_path, "qwen3_moe", num_experts=16, num_experts_per_tok=2, moe_intermediate_size=64)
    taken = sum(parameter.nbytes for parameter in load_module(tmp_path, CPU, "4bit").parameters())
    assert sizes.weight_bytes(tmp_path, CPU, "4bit") == pytest.approx(taken, rel=0.05)


def test_decomposed_accents_survive_a_tokenizer_that_composes_them():
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    vocabulary, body = (
        Vocabulary(PretrainedTokenizer(tokenizer), []),
        unicodedata.normalize("NFD", "\n    return 'ééééééééééé'"),
    )
    _, tokens, lead = vocabulary.frame("Write.", "def f():", body)
    assert lead + vocabulary.text(tokens) == body


def test_a_tag_in_the_source_is_text_and_the_templates_own_is_a_token():
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<think>"])
    tokenizer.chat_template = '{{ strftime_now("%Y") }}{{ messages[0].content }}<think>'
    vocabulary = Vocabulary(PretrainedTokenizer(tokenizer), [])
    prompt = vocabulary.frame("x = '<think>'", "", "")[0]
    assert prompt.count(tokenizer.convert_tokens_to_ids("<think>")) == 1
    assert vocabulary.text(prompt).startswith("2025x = '<think>'")


@pytest.mark.parametrize(("gigabytes", "chosen"), [(7.3, "1.5B-Instruct"), (11, "Qwen3.5-4B")])
def test_doctor_says_how_to_get_a_capable_model_on_a_small_card(gigabytes, chosen, monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda _: int(gigabytes * 2**30))
    monkeypatch.setattr(opening, "placement", lambda *_: (torch.device("cuda"), "bfloat16"))
    monkeypatch.setattr(opening, "find_spec", lambda _: None)  # as without the gguf extra
    last = list(machine_checks._model(Task(repo=".")))[-1]
    assert last.state == "warning" and f"{chosen} is too small" in last.detail
    assert "9B-Q4_K_M.gguf would fit" in last.detail and "GGML_CUDA" in last.detail


def test_missing_kernels_are_named_for_a_model_with_linear_attention_on_a_gpu(tmp_path, tiny, monkeypatch):
    families.save("qwen3_5_text", tmp_path)
    monkeypatch.setitem(sys.modules, "fla", ModuleType("fla"))
    monkeypatch.setitem(sys.modules, "causal_conv1d", None)
    for name in (str(tmp_path), "Qwen/Qwen3.5-9B"):
        (line,) = opening.advice(name, torch.device("cuda"), is_auto=False)
        assert line.endswith("`pip install causal-conv1d`")
    for name, device in ((str(tmp_path), "cpu"), (tiny, "cuda"), (catalogue.RANKED[2].name, "cuda")):
        assert not list(opening.advice(name, torch.device(device), is_auto=False))


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_the_device_script_finds_parity_at_each_kind_of_device(kind, monkeypatch, capsys):
    pace = hardware.device_profile(kind)
    monkeypatch.setattr(hardware, "device_profile", lambda _: pace)
    options = ["--tiny", "--device", "cpu", "--attempts", "10", "--families", "qwen3_5", "gpt_oss"]
    monkeypatch.setattr(sys, "argv", ["device.py", *options])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    runpy.run_path(str(ROOT / "benchmarks/device.py"), run_name="__main__")
    assert re.findall(r"^(\w+): .* attempts a second", capsys.readouterr().out, re.M) == [
        "reference",
        "generate",
        "fleet",
    ]
