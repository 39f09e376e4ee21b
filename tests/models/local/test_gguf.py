"""What is particular to GGUF files and llama.cpp."""

import os
from pathlib import Path

import pytest
import torch

import fleet_agent
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.local import catalogue, hardware, weights
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.loading import load
from fleet_agent.models.local.opening import why_unsuitable
from tests.support import CALC, changed_lines, invoke, lay_out, result_of

pytestmark = pytest.mark.xdist_group("gguf")


def test_a_task_with_a_relative_path_to_a_gguf_file_is_solved(small_gguf, repo):
    folder = repo(CALC)
    task = (
        f"repo: repo\nmodel: {os.path.relpath(small_gguf, folder.parent)}\ngenerators: [model]\ntests: [test_calc.py]"
    )
    lay_out(folder.parent, {"task.yaml": task})
    result = fleet_agent.solve(folder.parent / "task.yaml")
    assert changed_lines(result) == ["-    return a - b", "+    return a + b"]
    assert "is on this machine" in invoke("doctor", "--model", small_gguf).output


def test_resume_goes_on_when_the_passes_come_out_differently(small_gguf, repo, monkeypatch):
    files = CALC | {"test_calc.py": "from calc import add\ndef test_it():\n    assert add(2, 3) == 'unreachable'[::-1]"}
    first = result_of("fix", repo(files), "--model", small_gguf, "--generators", "model", "--attempts", 2)
    stored = Path(first["run_dir"], "attempts.jsonl")
    before = stored.read_text()
    monkeypatch.setattr(
        hardware, "device_profile", lambda _: hardware.DeviceProfile(width=37, pass_cost=8, breadth=2, pads=False)
    )
    second = result_of("resume", first["run_dir"], "--attempts", 4)
    assert (second["status"], second["attempts"]) == ("unsolved", 4) and stored.read_text().startswith(before)


def test_more_branches_than_sequences_and_more_tokens_than_cells_change_no_step(small_gguf):
    from fleet_agent.models.local.gguf.context import Context
    from fleet_agent.models.local.gguf.passes import SequencePasses

    model = load(small_gguf, "cpu")
    context = Context(model.network, model.network.model, 512, 4, torch.device("cpu"))
    cramped, prompt = Engine(model.network, SequencePasses(context), 0), list(range(500, 520))
    forks = [[900 + n, 40, 41] for n in range(7)]
    cramped.score(prompt, forks)
    for start in (1000, 2000):
        cramped.score(list(range(start, start + 260)), [[0]])
    longer = [[*fork, 42] for fork in forks]
    found, expected = ([steps[-1].top_logit for steps in e.score(prompt, longer)] for e in (cramped, model.engine))
    assert found == pytest.approx(expected, abs=0.1)


def test_a_file_that_is_no_model_is_an_environment_fault(small_gguf, tmp_path):
    with open(small_gguf, "rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(5_000_000))
    with pytest.raises(EnvironmentFault, match=r"Cannot load the model .*cut\.gguf: .*corrupted or incomplete"):
        load(str(tmp_path / "cut.gguf"))


@pytest.mark.parametrize(
    ("name", "precision", "cause"),
    [
        ("missing.gguf", "auto", "no file missing.gguf"),
        ("./a/b/missing.gguf", "auto", "no file"),
        ("owner/model-GGUF", "auto", "Name one of its files"),
        ("missing.gguf", "4bit", "its own precision"),
    ],
)
def test_a_bad_name_or_precision_is_bad_input(small_gguf, name, precision, cause):
    with pytest.raises(InputError, match=cause):
        load(name, "cpu", precision)


def test_a_split_file_from_the_hub_is_used_only_when_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    snapshot, name = f"snapshots/{'a' * 40}", "owner/model-GGUF/q4/m-00001-of-00002.gguf"
    folder = lay_out(tmp_path / "models--owner--model-GGUF", {"refs/main": "a" * 40})
    lay_out(folder / snapshot, {"q4/m-00001-of-00002.gguf": ""})
    assert weights.cached(name) is None
    lay_out(folder / snapshot, {"q4/m-00002-of-00002.gguf": ""})
    assert weights.locate(name, print) == (folder / snapshot / "q4/m-00001-of-00002.gguf", "a" * 40)


def test_auto_takes_a_gguf_file_only_where_llama_cpp_can_use_the_gpu(small_gguf, monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda _: 7 * catalogue.GIB)
    chosen = []
    for has_gpu in (True, False):
        monkeypatch.setattr("fleet_agent.models.local.gguf.network.has_gpu", lambda has_gpu=has_gpu: has_gpu)
        chosen.append(next(e.name for e in catalogue.RANKED if not why_unsuitable(e, torch.device("cuda"), "bfloat16")))
    assert chosen[0].endswith("9B-Q4_K_M.gguf") and chosen[1].endswith("1.5B-Instruct")
