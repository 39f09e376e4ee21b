import json
from pathlib import Path
from statistics import fmean

import pytest

import fleet_agent
from tests.support import CALC, byte_tokenizer, invoke

STORED = Path(__file__).with_name("stored") / "format-1"


def rows(kind, *runs):
    done = invoke("export", "--kind", kind, *runs)
    assert done.exit_code == 0, done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def text(messages):
    (message,) = messages
    return message["content"]


def test_only_what_a_fresh_sandbox_confirmed_counts_as_passing(repo, script):
    script({"add": ["return a * b", "return 5 if b else 2", "return a + b"]})
    held = {"test_held.py": "from calc import add\ndef test_held():\n    assert add(1, 1) == 2\n"}
    solved = fleet_agent.fix(repo(CALC | held), ["test_calc.py"], holdout="test_held.py")
    unsolved = fleet_agent.fix(repo(CALC | held), ["test_calc.py"], holdout="test_held.py", attempts=2)
    (row,) = rows("supervised", solved.run_dir, unsolved.run_dir, solved.run_dir)
    assert row["attempt"] == 3 and text(row["completion"]).endswith("def add(a, b):\n    return a + b\n```")
    (pair,) = rows("preference", "--all")
    assert text(pair["rejected"]) == text(row["completion"]).replace("+", "*")
    assert text(pair["chosen"])[pair["shared"] :] == "+ b\n```"


def test_a_splice_is_paired_with_the_code_that_it_left():
    attempts = list(map(json.loads, (STORED / "attempts.jsonl").read_text().splitlines()))
    winner = attempts[-1]
    pairs = [pair for pair in rows("preference", STORED) if pair["attempt"] == winner["number"]]
    chosen = text(pairs[0]["chosen"])
    assert winner["how"] == "splice" and chosen.count(winner["body"]) == 1
    start = len(winner["head"] + "".join(winner["pieces"][: winner["fork"]["position"]]))
    assert chosen[:start] + winner["fork"]["old"] + chosen[start + len(winner["fork"]["new"]) :] in [
        text(pair["rejected"]) for pair in pairs
    ]


def test_a_replys_attributions_add_up_to_its_reward_less_the_mean():
    found = rows("attributions", STORED)
    assert len(found) == 15 and any(any(row["attributions"]) for row in found)
    for row in found:
        mean = fmean(other["reward"] for other in found if other["prompt"] == row["prompt"])
        assert len(row["tokens"]) == len(row["attributions"]) == len(row["uncertainty"])
        assert sum(row["attributions"]) == pytest.approx(row["reward"] - mean, abs=1e-3)


@pytest.mark.parametrize(("kind", "method"), [("supervised", "SFT"), ("preference", "DPO"), ("attributions", "SFT")])
def test_trl_trains_on_the_file_as_it_is(kind, method, tiny, tmp_path):
    import datasets
    import trl

    invoke("export", STORED, "--kind", kind, "--output", tmp_path / "rows.jsonl")
    data = datasets.Dataset.from_json(str(tmp_path / "rows.jsonl"), cache_dir=tmp_path)
    plain = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "max_length": 2048}
    config = getattr(trl, f"{method}Config")(tmp_path / "model", max_steps=1, per_device_train_batch_size=1, **plain)
    trainer = getattr(trl, f"{method}Trainer")(tiny, args=config, train_dataset=data, processing_class=byte_tokenizer())
    assert 0 < trainer.train().training_loss < 100
