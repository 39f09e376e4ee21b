"""Checkpoints that come in FP8 or MXFP4, and what `auto` makes of each card."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from fleet_agent.models.local import catalogue, hardware, quantize, sizes
from fleet_agent.models.local.opening import open_model, why_unsuitable
from tests.models.local import families

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
PROMPT = [5, 9, 44, 17, 3, 8]


def as_fp8(weights, block=8):
    """As Qwen's are: a scale for each block. The layers that stay wide are listed by their names in the file."""
    layers = [name.removesuffix(".weight") for name in weights if name.endswith(".weight")]
    narrow = [name for name in layers if re.search(r"_proj(_qkv|_z)?$", name) and not re.search("vis(ion|ual)", name)]
    for name in narrow:
        weight = weights[f"{name}.weight"] = (weights[f"{name}.weight"] * 4).to(torch.float8_e4m3fn)
        weights[f"{name}.weight_scale_inv"] = torch.full([n // block for n in weight.shape] if block else [], 0.25)
    kept = [name for name in layers if name not in narrow]
    return {"quant_method": "fp8", "weight_block_size": block and [block, block], "modules_to_not_convert": kept}


def as_static_fp8(weights):
    """As Devstral's are: one scale for each weight, and one for its input."""
    scheme = as_fp8(weights, block=None)
    inputs = [name.replace("weight_scale_inv", "activation_scale") for name in weights if name.endswith("_inv")]
    weights |= dict.fromkeys(inputs, torch.tensor(1.0))
    return scheme | {"activation_scheme": "static"}


def as_mxfp4(weights):
    for name in [name for name in weights if ".experts." in name and name.endswith("_proj")]:
        experts, inputs, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 123, dtype=torch.uint8)
    return {"quant_method": "mxfp4"}


FP8 = [("qwen3_5", as_fp8), ("mistral3", as_fp8), ("mistral3", as_static_fp8)]


@pytest.fixture(params=[*FP8[1:], ("gpt_oss", as_mxfp4)], ids=["fp8", "static-fp8", "mxfp4"])
def folder(request, tmp_path):
    return narrowed(*request.param, tmp_path)


def narrowed(kind, narrow, tmp_path):
    families.save(kind, tmp_path)
    weights, config = load_file(tmp_path / "model.safetensors"), json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": narrow(weights)}))
    save_file({name: weight.clone() for name, weight in weights.items()}, tmp_path / "model.safetensors")
    return tmp_path


def test_on_a_cpu_it_is_widened_and_sized_as_that(folder):
    network = open_model("", folder, CPU, "float32")[0]
    parameters = list(network.module.parameters())
    assert not network.caveat and network.read(PROMPT, [])[0].isfinite().all()
    assert sizes.weight_bytes(folder, CPU, "float32") == pytest.approx(sum(p.nbytes for p in parameters), rel=0.03)
    assert sizes.parameter_count(folder) == pytest.approx(sum(p.numel() for p in parameters), rel=0.03)
    assert not open_model("", folder, CPU, hardware.pick_precision("auto", CPU))[0].caveat


@pytest.mark.parametrize(("kind", "narrow"), FP8)
def test_every_fp8_weight_gets_its_scale(tmp_path, kind, narrow):
    families.save(kind, tmp_path / "wide")
    folders = tmp_path / "wide", narrowed(kind, narrow, tmp_path / "narrow")
    wide, widened = (open_model("", folder, CPU, "float32")[0].module.state_dict() for folder in folders)
    assert not all(map(torch.equal, wide.values(), widened.values()))
    torch.testing.assert_close(widened, wide, rtol=0.07, atol=0.001)  # FP8 has three bits of mantissa


def card(monkeypatch, gibibytes, capability):
    monkeypatch.setattr(hardware, "free_memory", lambda _: int(gibibytes * catalogue.GIB))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    monkeypatch.setattr("transformers.quantizers.quantizer_mxfp4.is_triton_available", lambda *_: True)


def test_on_a_card_that_can_run_it_the_size_is_that_of_its_file(folder, monkeypatch):
    stored = sum(weight.nbytes for weight in load_file(folder / "model.safetensors").values())
    card(monkeypatch, 24, (8, 9))
    assert sizes.weight_bytes(folder, CUDA, "bfloat16") == stored
    card(monkeypatch, 24, (7, 0))
    assert sizes.weight_bytes(folder, CUDA, "bfloat16") == 2 * sizes.parameter_count(folder)
    assert quantize.options({"quant_method": "fp8"}, CUDA)["quantization_config"].dequantize


@pytest.mark.parametrize(
    ("gibibytes", "capability", "chosen"),
    [
        (79, (8, 0), "Qwen/Qwen3.8-27B"),
        (44, (8, 9), "Qwen/Qwen3.8-27B-FP8"),
        (39, (8, 0), "openai/gpt-oss-20b"),  # this card would widen FP8
        (15.4, (8, 9), "openai/gpt-oss-20b"),
        (11.4, (8, 6), "Qwen/Qwen3.5-4B"),
    ],
)
def test_auto_takes_the_best_safetensors_that_a_card_holds(monkeypatch, gibibytes, capability, chosen):
    card(monkeypatch, gibibytes, capability)
    entries = (entry for entry in catalogue.RANKED if entry.scheme != "gguf")
    assert next(entry.name for entry in entries if not why_unsuitable(entry, CUDA, "bfloat16")) == chosen
