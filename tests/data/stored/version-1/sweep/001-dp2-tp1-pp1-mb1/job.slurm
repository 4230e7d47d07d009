#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=15

# tutti sweep submit sets these four. Submitted by hand, this script runs but is not tracked.
[[ $SWEEP_RUN ]] || SWEEP_RUN=/home/user/sweep/001-dp2-tp1-pp1-mb1
[[ $SWEEP_TUTTI ]] || SWEEP_TUTTI=/usr/local/bin/tutti
export SWEEP_RUN SWEEP_TUTTI SWEEP_ATTEMPT=${SWEEP_ATTEMPT:-$SWEEP_RUN} SWEEP_LOCAL=$SWEEP_LOCAL

export SWEEP_RESULT=$SWEEP_ATTEMPT/result.json
export SWEEP_CLUSTER=${SWEEP_RUN%/*}/cluster.yaml
export SWEEP_GPUS=2
export SWEEP_NODES=2
export SWEEP_GPUS_PER_NODE=1
export SWEEP_STEPS=3
export SWEEP_WARMUPS=1
export SWEEP_TRANSPORT=gloo
export SWEEP_PROGRAM=''
export SWEEP_JOB=$SWEEP_RUN/job.yaml
export SWEEP_CONFIG=$SWEEP_RUN/megatron.sh
export SWEEP_DP=2
export SWEEP_TP=1
export SWEEP_PP=1
export SWEEP_VPP=1
export SWEEP_CP=1
export SWEEP_EP=1
export SWEEP_ZERO_STAGE=0
export SWEEP_SEQ_LEN=16
export SWEEP_MICRO_BATCH=1
export SWEEP_MICRO_BATCHES=1
export SWEEP_GLOBAL_BATCH=2
export SWEEP_RECOMPUTE=none
SWEEP_ARGS=()

cd -- /home/user || exit
in_container=() srun_flags=()

# Without srun, a run has this one machine.
if [[ $SWEEP_LOCAL ]]; then
  SWEEP_NODES=1 SWEEP_GPUS_PER_NODE=$SWEEP_GPUS MASTER_ADDR=127.0.0.1 MASTER_PORT=$((10000 + $$ % 5000 * 2))
else
  MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
  MASTER_PORT=$((10000 + SLURM_JOB_ID % 5000 * 2))
fi
export MASTER_ADDR MASTER_PORT

on_each_node() {
  if [[ $SWEEP_LOCAL ]]; then SLURM_NODEID=0 "${in_container[@]}" "$@"; return; fi
  srun --ntasks="$SWEEP_NODES" --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" --kill-on-bad-exit=1 \
    "${srun_flags[@]}" "${in_container[@]}" "$@"
}
on_each_gpu() {
  if [[ $SWEEP_LOCAL ]]; then "${in_container[@]}" mpirun -np "$SWEEP_GPUS" "$@"; return; fi
  srun --ntasks="$SWEEP_GPUS" --distribution=plane="$SWEEP_GPUS_PER_NODE" --kill-on-bad-exit=1 \
    --cpus-per-task=$((SLURM_CPUS_ON_NODE / SWEEP_GPUS_PER_NODE)) "${srun_flags[@]}" "${in_container[@]}" "$@"
}
with_torchrun() {
  # shellcheck disable=SC2016
  on_each_node bash -c 'left=$((SWEEP_GPUS - SLURM_NODEID * SWEEP_GPUS_PER_NODE))
    exec torchrun --nnodes "$SWEEP_NODES" --node-rank "$SLURM_NODEID" --master-addr "$MASTER_ADDR" \
      --master-port "$MASTER_PORT" --nproc-per-node $((left < SWEEP_GPUS_PER_NODE ? left : SWEEP_GPUS_PER_NODE)) "$@"' \
    torchrun "$@"
}
with_tutti() {
  local words=("$SWEEP_TUTTI" "$1" --cluster "$SWEEP_CLUSTER" --transport "$SWEEP_TRANSPORT" "${@:2}"
    --format json --output "$SWEEP_RESULT")
  if [[ $SWEEP_LOCAL ]]; then "${in_container[@]}" "${words[@]}" --ranks "$SWEEP_GPUS"; else on_each_gpu "${words[@]}"; fi
}

set -eo pipefail
with_tutti replay --from "$SWEEP_JOB" --steps "$SWEEP_STEPS" --warmups "$SWEEP_WARMUPS" "${SWEEP_ARGS[@]}"
