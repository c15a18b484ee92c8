"""Downloads a SmolLM2 model and writes it as GGUF. Usage: convert.py REPOSITORY OUTPUT"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 of the weights)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def describe_network(writer, config):
    settings = {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
    }
    for key, add in settings.items():
        add(config[key])


def describe_tokenizer(writer, tokenizer):
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for token in tokenizer["added_tokens"]:
        if token["special"]:
            kinds[token["id"]] = gguf.TokenType.CONTROL
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list([by_id[id] for id in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges(merges if isinstance(merges[0], str) else list(map(" ".join, merges)))


def interleave_rotary_pairs(weights, head_size):
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    rows = np.arange(len(weights))
    within = rows % head_size
    return weights[rows - within + within // 2 + within % 2 * (head_size // 2)]


def add_weights(writer, config, tensors):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for key, weights in tensors.items():
        layer = key.removesuffix(".weight")
        if layer.endswith(("q_proj", "k_proj")):
            weights = interleave_rotary_pairs(weights, head_size)
        precision = np.float16 if weights.ndim > 1 else np.float32  # norms must be 32-bit
        writer.add_tensor(f"{names[layer]}.weight", weights.astype(precision))


def convert(repository, output):
    def read(name):
        return json.loads(Path(hf_hub_download(repository, name)).read_bytes())

    unfinished = Path(f"{output}.part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    config = read("config.json")
    describe_network(writer, config)
    describe_tokenizer(writer, read("tokenizer.json"))
    add_weights(writer, config, load_file(hf_hub_download(repository, "model.safetensors")))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(output)


if __name__ == "__main__":
    convert(*sys.argv[1:])
