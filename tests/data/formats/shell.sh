#!/bin/bash
#SBATCH --nodes=4
SIZE=${SIZE:-7B}
TP=2; export PP=$((TP * 2))
if [ "$SIZE" = 7B ]; then LAYERS=32; elif [[ $SIZE == 1?B ]]; then LAYERS=40; else LAYERS=80; fi
case $SIZE in 13B | 70B) HEADS=64 ;; *) HEADS=$(expr $LAYERS / 2) ;; esac
MODEL=(--num-layers $LAYERS  # A comment
       --num-attention-heads "$HEADS")
MODEL+=(--swiglu)
FLAGS="--tensor-model-parallel-size ${TP} \
       --pipeline-model-parallel-size $PP"
[ -f "$HOME/fast" ] && FLAGS="$FLAGS --use-flash-attn"
cat <<EOF >notes.txt
--num-layers 1
EOF
run="torchrun --nnodes $SLURM_NNODES train.py ${MODEL[@]} $FLAGS --name '$(date)'"
srun bash -c "$run" 2>&1 >log.txt
