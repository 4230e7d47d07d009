format: tutti-job
version: 2
layers: 7
hidden: 64
ffn: 128
heads: 4
kv_heads: 2
head_dim: 16
vocab: 256
experts: 4
top_k: 2
expert_ffn: 128
residual_streams: 2
mtp_layers: 1
layer_types:
  full:
    - kind: attention
      sinks: true
      output_gate: true
    - kind: mlp
  latent:
    - kind: latent_attention
      kv_lora_rank: 16
      rope_dim: 8
    - kind: experts
      shared_expert_ffn: 32
  compressed:
    - kind: compressed_attention
      q_lora_rank: 16
      o_lora_rank: 8
      sliding_window: 8
    - kind: mlp
      ffn: 96
      output_norm: true
  linear:
    - kind: linear_attention
      key_heads: 2
    - kind: experts
      latent_size: 32
  mamba:
    - kind: mamba
      mamba_heads: 8
layer_pattern: full latent compressed (mamba linear)*2
mtp_pattern: full
framework: megatron
gpus: 2
seq_len: 32
global_batch: 2
micro_batch: 1
dp: 2
tp: 1
pp: 1
vpp: 1
cp: 1
ep: 2
etp: 1
sequence_parallel: false
zero_stage: 0
recompute: none
flash_attention: true
kernels: fused
overlap: false
dtype: bf16
storage_dtype: bf16
set:
  hidden_dropout: "0.1"
