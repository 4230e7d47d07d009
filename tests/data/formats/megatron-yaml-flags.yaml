ENV_VARS:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
MODEL_ARGS:
  --num-layers: 4
  --hidden-size: 256
  --num-attention-heads: 4
  --vocab-size: 1024
  --seq-length: 128
  --position-embedding-type: rope
  --swiglu: true
  --disable-bias-linear: false
  --tensor-model-parallel-size: ${TP:-1}
  --num-experts: 4
  --expert-tensor-parallel-size: 1
  --sequence-parallel: true
  --moe-layer-freq: [0, 1, 1, 1]
  --recompute-granularity: selective
  --recompute-modules: [layernorm, moe]
  --save: ${OUTPUT}/checkpoints
  --bf16: true
