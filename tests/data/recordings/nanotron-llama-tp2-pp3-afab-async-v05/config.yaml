checkpoints:
  checkpoint_interval: 1000
  checkpoints_path: checkpoints
  save_initial_state: false
data_stages:
- data:
    dataset: null
    num_loading_workers: 0
    seed: 42
  name: train
  start_training_step: 1
general:
  ignore_sanity_checks: true
  project: tiny
  run: tiny
  seed: 42
logging:
  iteration_step_info_interval: 1
  log_level: info
  log_level_replica: info
model:
  ddp_bucket_cap_mb: 25
  dtype: bfloat16
  init_method:
    std: 0.025
  make_vocab_size_divisible_by: 1
  model_config:
    hidden_act: silu
    hidden_size: 96
    intermediate_size: 176
    is_llama_config: true
    max_position_embeddings: 8
    num_attention_heads: 8
    num_hidden_layers: 6
    num_key_value_heads: 4
    tie_word_embeddings: false
    vocab_size: 1100
optimizer:
  accumulate_grad_in_fp32: true
  clip_grad: 1.0
  learning_rate_scheduler:
    learning_rate: 0.0003
    lr_decay_steps: 13
    lr_decay_style: cosine
    lr_warmup_steps: 2
    lr_warmup_style: linear
    min_decay_lr: 1.0e-05
  optimizer_factory:
    adam_beta1: 0.9
    adam_beta2: 0.95
    adam_eps: 1.0e-08
    name: adamW
    torch_adam_is_fused: false
  weight_decay: 0.01
  zero_stage: 1
parallelism:
  dp: 1
  pp: 3
  pp_engine: afab
  tp: 2
  tp_linear_async_communication: true
  tp_mode: REDUCE_SCATTER
tokenizer:
  tokenizer_name_or_path: null
tokens:
  batch_accumulation_per_replica: 4
  micro_batch_size: 2
  sequence_length: 8
  train_steps: 5
  val_check_interval: -1
