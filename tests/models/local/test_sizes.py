import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from fleet_agent.models.local.sizes import expected_billions


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("Qwen/Qwen3.5-9B", 9.0),
        ("owner/Coder-30B-A3B-Instruct", 30.0),
        ("owner/coder2.5-1.5b-1M", 1.5),
        ("owner/Small2-135M", 0.135),
        ("owner/Mixture-8x7B", 56.0),
        ("owner/Coder-GGUF/coder-14b-q4_k_m.gguf", 14.0),
        ("owner-7b/coder-4bit", None),
    ],
)
def test_a_model_that_is_not_downloaded_has_the_size_in_its_name(name, billions):
    assert expected_billions(name, "auto", "auto") == billions


def test_files_give_the_size(tmp_path):
    save_file({"weight": np.zeros((100, 50), np.float16)}, tmp_path / "model.safetensors")
    assert expected_billions(str(tmp_path), "auto", "auto") == 5000 / 1e9
    (tmp_path / "coder-Q8_0.gguf").write_bytes(bytes(8500))
    assert expected_billions(str(tmp_path / "coder-Q8_0.gguf"), "auto", "auto") == pytest.approx(8000 / 1e9, rel=0.05)
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    assert expected_billions(str(tmp_path), "auto", "auto") is None


def test_auto_on_a_cpu_is_a_small_model_and_needs_no_torch():
    program = (
        "import sys\n"
        "from fleet_agent.models.local.sizes import expected_billions\n"
        "assert 0 < expected_billions('auto', 'cpu', 'auto') <= 2\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
