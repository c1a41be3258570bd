"""Small random language models, and an answer's log probabilities computed the plain way."""

from functools import cache

import torch
import transformers

from tiny_text_models import tokenizer_of

MAX_TOKENS = 256
_SHARED = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
    "max_position_embeddings": MAX_TOKENS,
}
_LLAMA = {"intermediate_size": 32, "num_key_value_heads": 1}
_BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.3}
_BART |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
ARCHITECTURES = {
    "llama": ("llama", _LLAMA),
    "llama-eager": ("llama", {**_LLAMA, "attn_implementation": "eager"}),
    "gpt2": ("gpt2", {"n_inner": 32}),
    "wide-window": ("mistral", {**_LLAMA, "sliding_window": MAX_TOKENS}),
    "narrow-window": ("mistral", {**_LLAMA, "sliding_window": 8}),
    "local-layers": (
        "gpt_neo",
        {"attention_types": [[["global", "local"], 1]], "window_size": 8, "num_layers": 2},
    ),
    "alibi": ("bloom", {}),
    "recurrent": ("mamba", {"state_size": 4}),
    "own-positions": ("bart", _BART),
    "t5": ("t5", {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 1, "decoder_start_token_id": 1}),
    "bart": ("bart", _BART),
}
_LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
_LLAMA_4 = {"intermediate_size_mlp": 32, "head_dim": 8, "moe_layers": [], "no_rope_layers": [1, 0]}
_XLNET = {"d_inner": 32, "d_head": 8, "max_position_embeddings": None, "initializer_range": 0.02}
_XLNET |= {"d_model": 16, "n_head": 2}
# Their attention depends on more than the tokens before, and on more than their positions.
ODD_ONES = {
    "longrope": (
        "phi3",
        {**_LLAMA, "rope_scaling": _LONG_ROPE, "original_max_position_embeddings": 16},
    ),
    "floor-scale": ("llama4_text", {**_LLAMA, **_LLAMA_4, "floor_scale": 48}),
    "xlnet": ("xlnet", _XLNET),
    "cpmant": ("cpmant", {"dim_head": 8, "dim_ff": 32, "prompt_length": 2, "prompt_types": 4}),
    "bert": ("bert", {"intermediate_size": 32, "initializer_range": 0.02}),
}


def build(name, tokenizer=None, **overrides):
    tokenizer = tokenizer or tokenizer_of("bart" if name in ("t5", "bart") else "gpt2")
    architecture, own = (ARCHITECTURES | ODD_ONES)[name]
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    settings = {k: v for k, v in (_SHARED | ids | own | overrides).items() if v is not None}
    config = transformers.AutoConfig.for_model(architecture, **settings)
    kind = "AutoModelForSeq2SeqLM" if name in ("t5", "bart") else "AutoModelForCausalLM"
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(config).eval()
    if name == "bart":  # As in bart-large-cnn.
        model.generation_config.forced_bos_token_id = 0
    return model, tokenizer


tiny = cache(build)


def opening_of(model):
    """What `generate` puts before an encoder-decoder's first free token."""
    config = model.generation_config
    tokens = [config.decoder_start_token_id, config.forced_bos_token_id]
    return [token for token in tokens if token is not None and model.config.is_encoder_decoder]


@torch.no_grad()
def plain_log_probabilities(model, prompt, answer):
    """One pass for one prompt. Both texts are lists of token ids."""
    if model.config.is_encoder_decoder:
        read = torch.tensor([opening_of(model) + answer[:-1]])
        logits = model(input_ids=torch.tensor([prompt]), decoder_input_ids=read).logits
    else:
        logits = model(torch.tensor([prompt + answer[:-1]]), use_cache=False).logits
    return logits[0, -len(answer) :].log_softmax(1)[range(len(answer)), answer]
