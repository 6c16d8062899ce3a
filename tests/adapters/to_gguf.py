"""Downloads a small model of the Llama family, and writes it as the file that llama.cpp reads: to_gguf.py MODEL FILE"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 of the weights)
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

model, target = sys.argv[1:]
config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(f"{target}.part", "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

tokenizer = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_text())
vocabulary = tokenizer["model"]["vocab"]
tokens = sorted(vocabulary, key=vocabulary.get)
special = {it["content"] for it in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in tokens])
writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_chat_template(json.loads(Path(hf_hub_download(model, "tokenizer_config.json")).read_text())["chat_template"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, weights in load_file(hf_hub_download(model, "model.safetensors")).items():
    if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows of a head, not its two halves
        weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    precision = numpy.float32 if weights.ndim == 1 else numpy.float16
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights.astype(precision))

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
Path(f"{target}.part").rename(target)
