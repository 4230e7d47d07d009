trainer:
  num_nodes: 2
  devices: 4
  precision: bf16-mixed
  max_steps: 100
model:
  mcore_gpt: true
  micro_batch_size: 1
  global_batch_size: 16
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  virtual_pipeline_model_parallel_size: null
  encoder_seq_length: 128
  max_position_embeddings: ${.encoder_seq_length}
  num_layers: 4
  hidden_size: 256
  ffn_hidden_size: ${multiply:3, ${training.model.hidden_size}}
  num_attention_heads: 4
  num_query_groups: 2
  hidden_dropout: 0.0
  attention_dropout: 0.0
  normalization: rmsnorm
  activation: fast-swiglu
  bias: false
  position_embedding_type: rope
  share_embeddings_and_output_weights: false
  transformer_block_type: pre_ln
  megatron_amp_O2: true
  activations_checkpoint_granularity: full
  activations_checkpoint_method: block
  activations_checkpoint_num_layers: 1
  fp8: false
  fp8_hybrid: true
  tokenizer:
    library: huggingface
    type: meta-llama/Llama-2-7b-hf
  optim:
    name: mcore_distributed_optim
    lr: 1.0e-4
    overlap_grad_sync: true
    overlap_param_sync: true
  data:
    data_prefix:
    - ${data_dir}/text
