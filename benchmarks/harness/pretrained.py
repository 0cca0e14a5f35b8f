"""Real models, by name from the Hugging Face Hub."""

import torch
from torch.nn import functional

from harness.workloads import Trainer, logits_loss

DISTILGPT2 = "distilbert/distilgpt2"
RESNET18 = "timm/resnet18.a1_in1k"

_TEXT = """The ferry left the harbour at six, an hour before the fog lifted. Most of the passengers
were commuters who knew the crossing well enough to sleep through it, but a surveyor near the bow
kept her notebook open and wrote down the depth each time the mate called it out. The channel had
moved since the charts were printed in 1987. Sand that once lay east of the second buoy now formed
a bar across the approach, and at low tide a loaded boat cleared it by less than a metre. The
council had voted twice against dredging, first because of the cost and then because of the eel
grass, which shelters young cod. "We can wait for the water," the captain told her, "but the trains
on the other side will not wait for us." She proposed a third option: move the landing four hundred
metres north, where the current keeps the bed clean by itself. It would need a new road, a ramp and
the consent of two farmers who had not spoken to each other in years. By the time the engines
slowed, she had filled nine pages and sketched the ramp on the back of her ticket. Gulls followed
the wake all the way in, and the smell of diesel gave way to that of bread from the shop on the
quay. Nobody else had looked up. The report went out in March, was discussed in June, and work
began the following spring, when the ground was dry enough to carry the machines."""


def distilgpt2(batch: int, length: int) -> Trainer:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(DISTILGPT2)(" ".join(_TEXT.split())).input_ids
    )
    model = AutoModelForCausalLM.from_pretrained(DISTILGPT2, use_cache=False).train()
    inputs, targets = (tokens[i : i + batch * length].view(1, batch, length) for i in (0, 1))
    return Trainer(model, inputs, targets, logits_loss, 1e-4)


def resnet18(batch: int, side: int) -> Trainer:
    import timm

    model = timm.create_model(f"hf_hub:{RESNET18}", pretrained=True).train()
    torch.manual_seed(0)
    inputs, targets = torch.randn(2, batch, 3, side, side), torch.randint(1000, (2, batch))
    return Trainer(model, inputs, targets, functional.cross_entropy, 1e-4)
