import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

import fleet_agent
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.backend import Reply
from fleet_agent.models.local import catalogue
from fleet_agent.models.local.loading import load
from fleet_agent.models.local.pretrained import load_module
from tests.support import CALC, COMMAND, save_tiny


def test_auto_takes_the_first_that_fits_and_loads_and_says_why(monkeypatch, tiny, tmp_path):
    (tmp_path / "empty").mkdir()
    entries = [("huge/model", 9000), (str(tmp_path / "empty"), 0.1), (tiny, 0.1)]
    monkeypatch.setattr(catalogue, "RANKED", [catalogue.Entry(*entry) for entry in entries])
    said = []
    assert load("auto", say=said.append).identity.model == tiny
    assert "GiB of memory" in said[0] and "Cannot load" in said[1] and f"auto chose {tiny}" in said[-1]


@pytest.mark.parametrize("width", [32, 128])  # with AVX-512, only the wider one fills the kernel's tiles
def test_four_bits_narrow_the_weights_and_keep_the_fast_path(tmp_path, width):
    tiny = save_tiny(tmp_path / "model", hidden_size=width, head_dim=width // 4)
    narrow = load(tiny, "cpu", "4bit")
    modules = narrow.network.module, load_module(Path(tiny), torch.device("cpu"), "float32")
    sizes = [sum(p.nbytes for p in module.get_decoder().layers.parameters()) for module in modules]
    assert sizes[0] < sizes[1] / 6 and narrow.identity.precision == "4bit" and narrow.engine.branches
    narrow.engine.generate([row := Reply([5, 9, 44], lambda tokens: len(tokens) >= 12)])
    plain = narrow.network.module.generate(torch.tensor([row.prompt]), max_new_tokens=12, eos_token_id=None)
    assert row.tokens == plain[0, 3:].tolist()


def test_four_bits_ask_the_hub_for_nothing(tiny, tmp_path):
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        command = [*COMMAND, "calibrate", "--model", tiny, "--device", "cpu", "--precision", "4bit"]
        done = subprocess.run(command, env=os.environ | own | {"HF_HUB_OFFLINE": "0"}, capture_output=True, text=True)
        hub.shutdown()
    assert (done.returncode, asked) == (0, []) and "trust_remote_code" not in done.stderr


def test_auto_puts_a_7b_model_on_an_8_gb_card_only_at_four_bits():
    entry = catalogue.Entry("a/7B", 7.6)
    fits = [not catalogue.why_unsuitable(entry, "cuda", p, 7 * catalogue.GIB, 8) for p in ("4bit", "bfloat16")]
    assert fits == [True, False]


def test_a_llama_is_loaded_without_importing_any_model_of_transformers(tiny):
    code = "import sys; from fleet_agent.models.local.loading import load; load(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code, tiny], capture_output=True, text=True, check=True).stdout
    assert "tokenizers" in imported.split() and "transformers.modeling_utils" not in imported.split()


@pytest.mark.parametrize(
    "more",
    [
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}},
        {"hidden_act": "gelu"},
        {"kind": "qwen2", "use_sliding_window": True, "sliding_window": 2, "max_window_layers": 1},
    ],
)
def test_a_llama_with_more_than_our_pass_has_goes_to_transformers(tmp_path, more):
    folder, tokens = save_tiny(tmp_path, **more), [5, 9, 44, 17, 3, 8]
    step = load(folder, "cpu", "float32").engine.score(tokens, [[0]])[0][0]
    logits = load_module(tmp_path, torch.device("cpu"), "float32")(torch.tensor([tokens])).logits[0, -1]
    assert step.top_logit == pytest.approx(float(logits.max()), abs=1e-3)


def test_a_model_without_a_chat_template_is_searched_with(tmp_path, repo):
    result = fleet_agent.fix(
        repo(CALC), model=save_tiny(tmp_path / "base", "gpt2", chat=False), attempts=2, generators="model"
    )
    assert (result.status, result.attempts) == ("unsolved", 2)


def test_a_model_that_brings_its_own_code_is_refused(tmp_path):
    folder = Path(save_tiny(tmp_path / "model"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(EnvironmentFault, match="its own code"):
        load(str(folder))
    assert not (tmp_path / "ran").exists()


def test_broken_weights_are_an_environment_fault(tmp_path, repo):
    weights = Path(save_tiny(tmp_path / "model"), "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:999])
    result = fleet_agent.fix(repo(CALC), model=str(weights.parent), generators="model")
    assert result.exit_code == 3 and "Cannot load the model" in result.error


def test_a_prompt_that_cannot_fit_is_an_environment_fault(tmp_path, repo):
    model = save_tiny(tmp_path / "model", max_position_embeddings=96)
    result = fleet_agent.fix(repo(CALC), model=model, generators="model")
    assert result.exit_code == 3 and "the model reads 96" in result.error


@pytest.mark.parametrize(
    ("name", "device", "cause"), [("no/such/folder", "cpu", "neither a folder"), ("x", "abacus", "device")]
)
def test_a_bad_name_is_bad_input(name, device, cause):
    with pytest.raises(InputError, match=cause):
        load(name, device)


@pytest.mark.parametrize(
    ("given", "spins"), [({}, 5000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_idle_threads_soon_give_up_their_cores_unless_the_user_says_otherwise(given, spins):
    clean = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env = clean | given | {"OMP_DISPLAY_ENV": "verbose"}  # OpenMP then prints its settings as torch loads it
    command = [*COMMAND, "calibrate", "--device", "nonsense"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        setting = next(line for line in process.stderr if "GOMP_SPINCOUNT" in line)
        process.kill()
    assert setting.strip() == f"GOMP_SPINCOUNT = '{spins}'"
