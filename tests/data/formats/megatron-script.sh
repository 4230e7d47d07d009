#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1
#SBATCH --gres=gpu:h100:8
SIZE=${1:-small}
shape() {
  local width=$2
  MODEL="--num-layers $1 --hidden-size $width --num-attention-heads $((width / 64))"
}
case $SIZE in
  small) shape 4 256 ;;
  *) shape 8 512 ;;
esac
cat <<END >ds.json
{"zero_optimization": {"stage": ${STAGE:-1}}}
END
srun bash -c "torchrun --nnodes $SLURM_NNODES --nproc_per_node $SLURM_GPUS_ON_NODE pretrain_gpt.py $MODEL \
  --seq-length 128 --max-position-embeddings 128 --micro-batch-size 2 --global-batch-size 128 --bf16 \
  --tensor-model-parallel-size ${TP:-1} --num-key-value-heads 2 --vocab-file data/gpt2-vocab.json --lr 1e-4"
