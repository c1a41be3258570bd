"""A tiny random model of each family, with the modules that take its heads named by hand."""

import re
from contextlib import ExitStack
from functools import cache

import torch
import transformers as tf

VOCABULARY = 23
_COMMON = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
_SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
_USUAL = {**_COMMON, **_SIZES, "intermediate_size": 12}
_GROUPED = {**_USUAL, "num_key_value_heads": 1}
_T5 = {"d_model": 8, "d_kv": 3, "d_ff": 12, "num_layers": 1, "num_heads": 2}
_IMAGE = {**_SIZES, "intermediate_size": 12, "image_size": 8, "patch_size": 4, "num_labels": 5}

# The class, its configuration, and patterns for the heads' projections and for the MLPs.
FAMILIES = {
    "gpt2": ("GPT2LMHeadModel", {**_COMMON, **_SIZES}, r"attn\.c_proj", "mlp"),
    "llama": ("LlamaForCausalLM", _GROUPED, "o_proj", "mlp"),
    "qwen3": ("Qwen3ForCausalLM", {**_GROUPED, "head_dim": 6}, "o_proj", "mlp"),
    "gemma2": ("Gemma2ForCausalLM", {**_GROUPED, "head_dim": 6}, "o_proj", "mlp"),
    "neox": ("GPTNeoXForCausalLM", {**_USUAL, "hidden_size": 16}, r"attention\.dense", "mlp"),
    "bloom": ("BloomForCausalLM", {**_COMMON, **_SIZES}, r"attention\.dense", "dense_4h_to_h"),
    "opt": ("OPTForCausalLM", {**_COMMON, **_SIZES, "ffn_dim": 12}, "out_proj", "fc2"),
    "bert": (
        "BertForSequenceClassification",
        {**_USUAL, "num_labels": 5},
        r"attention\.output\.dense",
        r"\d\.output\.dense",
    ),
    "distilbert": (
        "DistilBertForSequenceClassification",
        {**_COMMON, **_SIZES, "hidden_dim": 12, "num_labels": 5},
        "out_lin",
        "ffn",
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {**_COMMON, **_T5, "decoder_start_token_id": 0},
        r"Attention\.o",
        "DenseReluDense",
    ),
    "vit": (
        "ViTForImageClassification",
        _IMAGE,
        r"attention\.(o_proj|output\.dense)",
        r"(mlp|\d\.output\.dense)",
    ),
    "timm": (None, {"embed_dim": 8, "depth": 2, "num_heads": 2}, r"attn\.proj", "mlp"),
}


@cache
def tiny(family, **changes):
    name, sizes, *_ = FAMILIES[family]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if name is None:
            from timm.models import VisionTransformer

            model = VisionTransformer(img_size=8, patch_size=4, num_classes=5, **sizes)
        else:
            kind = getattr(tf, name)
            model = kind(kind.config_class(**sizes | changes))
        torch.manual_seed(0)  # Versions differ in what they draw while they build a model.
        for weight in model.parameters():  # So that the heads interact.
            if weight.ndim == 2:
                torch.nn.init.normal_(weight, std=0.5)
    return model.eval()


def examples(family, seed, lengths=(5, 3, 4)):
    """Each by itself, without padding."""
    generator = torch.Generator().manual_seed(seed)
    if family in ("vit", "timm"):
        return [torch.randn(3, 8, 8, generator=generator) for _ in lengths]
    return [torch.randint(2, VOCABULARY, (length,), generator=generator) for length in lengths]


def batched(rows, side="right", spare=0):
    if rows[0].is_floating_point():
        return torch.stack(rows)
    width = max(map(len, rows)) + spare
    pads = ((0, width - len(row))[:: 1 if side == "right" else -1] for row in rows)
    ids = torch.stack([torch.nn.functional.pad(*pair) for pair in zip(rows, pads, strict=True)])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def patching_by_hand(family, model, rows, baselines, targets, against=None, mlps=False):
    """v(S), with one plain call for each example, and how many features there are."""

    def named(pattern):
        return [m for name, m in model.named_modules() if re.search(f"{pattern}$", name)]

    projections, count = named(FAMILIES[family][2]), _heads(model)
    feed_forwards = named(FAMILIES[family][3]) if mlps else []

    @torch.no_grad()
    def logits(row, visit):
        with ExitStack() as hooks:
            for i, layer in enumerate(projections):
                own = range(i * count, (i + 1) * count)
                hook = lambda _, args, own=own: visit(own, args[0])  # noqa: E731
                hooks.enter_context(layer.register_forward_pre_hook(hook))
            for i, layer in enumerate(feed_forwards, len(projections) * count):
                hook = lambda _, args, out, own=range(i, i + 1): visit(own, out)  # noqa: E731
                hooks.enter_context(layer.register_forward_hook(hook))
            more = {"decoder_input_ids": torch.zeros(1, 1).long()} if family == "t5" else {}
            output = model(row[None], **more)
        output = getattr(output, "logits", output)[0]
        return output[-1] if output.ndim == 2 else output

    stored = [{} for _ in rows]
    for kept, baseline in zip(stored, baselines or [], strict=False):
        logits(baseline, kept.__setitem__)

    def one(example, present):
        def patch(own, x):
            gate = torch.tensor([i in present for i in own]).repeat_interleave(
                x.shape[-1] // len(own)
            )
            return torch.where(gate, x, stored[example].get(own, 0))

        found = logits(rows[example], patch)
        return float(found[targets[example]] - (0 if against is None else found[against]))

    mean = cache(lambda present: sum(one(i, present) for i in range(len(rows))) / len(rows))
    return lambda present: mean(frozenset(present)), len(projections) * count + len(feed_forwards)


def _heads(model):
    config = getattr(model, "config", None)
    return config.num_attention_heads if config else model.blocks[0].attn.num_heads
