"""`fleet_agent.search` on a plain transformers loop, outside code: answer a sum until a checker accepts it.

Usage: python examples/search_alone.py [MODEL]
"""

import re
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fleet_agent.search import Steering, Step, calibrate

QUESTION, ANSWER = "A crate holds 6 rows of 7 pears. 5 pears are taken out. How many are left? Be brief.", "37"


@torch.inference_mode()
def main(name: str = "HuggingFaceTB/SmolLM2-360M-Instruct") -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]

    def lens(hidden: torch.Tensor) -> torch.Tensor:
        return model.lm_head(model.model.norm(hidden))

    # Any text of the domain will do to calibrate on. More gives better settings.
    sample = model(prompt, output_hidden_states=True)
    late = range(len(sample.hidden_states))[-4:-1]
    settings = calibrate(sample.logits[0], {layer: sample.hidden_states[layer][0] for layer in late}, lens)

    steering = Steering(settings)
    seen: set[str] = set()
    for attempt in range(1, 17):
        fed, cache, steps, tokens = prompt, None, [], []
        while len(tokens) < 80 and tokenizer.eos_token_id not in tokens:
            output = model(fed, cache=cache, output_hidden_states=True, logits_to_keep=1)
            hidden = output.hidden_states[settings.layer][0, -1:]
            steps += Step.batch(output.logits[0], hidden, lens(hidden))
            tokens.append(steering.choose(steps[-1]))
            fed, cache = torch.tensor([tokens[-1:]]), output.cache
        text = tokenizer.decode(tokens, skip_special_tokens=True)
        reward = float(re.findall(r"\d+", text)[-1:] == [ANSWER])
        print(f"attempt {attempt}, reward {reward}: {text!r}")
        if reward:
            break
        if text in seen:  # short replies have too few branching points to leave by, so admit more
            steering.trigger.relax(attempt / 16)
        seen.add(text)
        steering.learn(steps, tokens, reward)


if __name__ == "__main__":
    main(*sys.argv[1:])
