_target_: megatron.bridge.training.config.ConfigContainer
dataset:
  create_attention_mask: false
  data_parallel_size: 4
ddp:
  average_in_collective: true
  grad_reduce_in_fp32: false
  overlap_grad_reduce: true
  overlap_param_gather: true
  use_distributed_optimizer: true
  use_megatron_fsdp: false
mixed_precision:
  bf16: true
  fp8: null
model:
  _target_: megatron.bridge.models.gpt_provider.GPTModelProvider
  activation_func:
    _call_: false
    _target_: torch.nn.functional.silu
  add_bias_linear: false
  attention_backend:
    _args_:
    - 2
    _target_: megatron.core.transformer.enums.AttnBackend
  cpu_offloading: false
  cpu_offloading_activations: true
  expert_model_parallel_size: 2
  ffn_hidden_size: 512
  gated_linear_unit: true
  hidden_size: 256
  moe_ffn_hidden_size: 64
  moe_layer_freq:
  - 0
  - 1
  - 1
  - 1
  moe_router_topk: 2
  moe_token_dispatcher_type: alltoall
  normalization: RMSNorm
  num_attention_heads: 4
  num_layers: 4
  num_moe_experts: 8
  num_query_groups: 2
  pipeline_model_parallel_layout:
  - [embedding, decoder, decoder, decoder]
  - [decoder, loss]
  pipeline_model_parallel_size: 2
  position_embedding_type: rope
  seq_length: 128
  share_embeddings_and_output_weights: false
  should_pad_vocab: false
  vocab_size: 1000
peft: null
train:
  global_batch_size: 16
  micro_batch_size: 1
  train_iters: 10
