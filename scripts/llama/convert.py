"""Downloads SmolLM2-360M-Instruct and writes it as a GGUF file: convert.py OUTPUT.

The conda-forge build of llama.cpp ships no converter.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that the weights are in)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FILES = ["config.json", "vocab.json", "tokenizer*.json", "model.safetensors"]
CONTROL_TOKENS = 17


def write_vocabulary(writer: gguf.GGUFWriter, source: Path) -> None:
    ids: dict[str, int] = json.loads((source / "vocab.json").read_text("utf-8"))
    tokens = sorted(ids, key=ids.__getitem__)
    kinds = [gguf.TokenType.CONTROL] * CONTROL_TOKENS
    kinds += [gguf.TokenType.NORMAL] * (len(tokens) - CONTROL_TOKENS)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows, where the original rotates halves."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def convert(source: Path, output: Path) -> None:
    config = json.loads((source / "config.json").read_text("utf-8"))
    heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config["num_key_value_heads"],
    }
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    write_vocabulary(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for original, stored in load_file(source / "model.safetensors").items():
        weights = stored.astype(np.float32)
        if (layer := original.split(".")[-2]) in heads:
            weights = interleave(weights, heads[layer])
        name = names.get_name(original, [".weight"])
        if name is None:
            raise ValueError(f"llama.cpp has no name for {original}")
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, q8), raw_dtype=q8)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(snapshot_download(MODEL, allow_patterns=FILES)), Path(sys.argv[1]))
