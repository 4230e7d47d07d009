#!/bin/bash
# Add the tokenizer, the data, the learning rate and the launcher's rendezvous.
MEGATRON_ARGS=(
  --num-layers 2
  --hidden-size 32
  --ffn-hidden-size 64
  --num-attention-heads 2
  --vocab-size 256
  --kv-channels 16
  --swiglu
  --normalization RMSNorm
  --position-embedding-type rope
  --max-position-embeddings 16
  --untie-embeddings-and-output-weights
  --disable-bias-linear
  --seq-length 16
  --micro-batch-size 1
  --global-batch-size 2
  --tensor-model-parallel-size 1
  --pipeline-model-parallel-size 1
  --context-parallel-size 1
  --bf16
  --transformer-impl transformer_engine
  --overlap-grad-reduce
  --no-create-attention-mask-in-dataloader
  --cross-entropy-loss-fusion
  --hidden-dropout 0
  --attention-dropout 0
)
torchrun --nnodes 2 --nproc-per-node 1 pretrain_gpt.py "${MEGATRON_ARGS[@]}"
