"""What `model: auto` may choose, best first. Imports no torch."""

import os
from dataclasses import dataclass
from pathlib import Path

GIB = 2**30


@dataclass(frozen=True)
class Entry:
    name: str
    billions: float
    architecture: str = ""  # as its config or GGUF file names it
    scheme: str = ""  # how it comes quantised, if it does
    gigabytes: float = 0.0  # of such weights


# By reported results on SWE-bench Verified, and each model at its highest precision first. The last four are for CPUs.
RANKED = (
    Entry("Qwen/Qwen3.8-27B", 26.9, "qwen3_5"),
    Entry("Qwen/Qwen3.8-27B-FP8", 26.9, "qwen3_5", "fp8", 30.9),
    Entry("unsloth/Qwen3.8-27B-GGUF/Qwen3.8-27B-UD-Q4_K_M.gguf", 26.9, "qwen35", "gguf", 16.5),
    Entry("mistralai/Devstral-Small-2-24B-Instruct-2512", 24.0, "mistral3", "fp8", 25.8),
    Entry("openai/gpt-oss-20b", 20.9, "gpt_oss", "mxfp4", 13.8),
    Entry("ggml-org/gpt-oss-20b-GGUF/gpt-oss-20b-MXFP4.gguf", 20.9, "gpt-oss", "gguf", 12.1),
    Entry("Qwen/Qwen3.5-9B", 9.0, "qwen3_5"),
    Entry("unsloth/Qwen3.5-9B-GGUF/Qwen3.5-9B-Q4_K_M.gguf", 9.0, "qwen35", "gguf", 5.7),
    Entry("Qwen/Qwen3.5-4B", 4.2, "qwen3_5"),
    Entry("Qwen/Qwen2.5-Coder-1.5B-Instruct", 1.5, "qwen2"),
    Entry("Qwen/Qwen2.5-Coder-0.5B-Instruct", 0.5, "qwen2"),
    Entry("HuggingFaceTB/SmolLM2-1.7B-Instruct", 1.7, "llama"),
    Entry("HuggingFaceTB/SmolLM2-360M-Instruct", 0.36, "llama"),
)
REWARD_MODELS = tuple(Entry(f"Skywork/Skywork-Reward-V2-Qwen3-{size:g}B", size, "qwen3") for size in (8, 4, 1.7, 0.6))


def why_unsuitable(entry: Entry, device: str, precision: str, free_bytes: int, cores: int) -> str | None:
    """Return why this hardware should not run the model, or None if it can."""
    # Bytes for each parameter, with a share for the cache. At 4 bits, the embeddings and the head stay at 16.
    width = 5 if device == "cpu" else {"4bit": 0.8, "float32": 4.3}.get(precision, 2.3)
    needed = (entry.gigabytes * 1.1 or entry.billions * width) * 1e9 + GIB
    if needed > free_bytes:
        return f"needs {needed / GIB:.0f} GiB of memory and {free_bytes / GIB:.0f} is free"
    if device == "cpu" and entry.billions > min(2.0, max(0.6, cores / 4)):
        return f"too slow on a {cores}-core CPU"
    return None


def host_memory() -> int:
    """Return the bytes of memory that this machine, or our container, has."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            total = min(total, int(text))
    return total
