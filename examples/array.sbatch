#!/bin/bash
# Sixteen independent jobs. Each may be pre-empted and requeued; the last to finish merges them.
#SBATCH --array=0-15
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue

# In Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    mnljax run examples/radius.toml --out results --shard "$SLURM_ARRAY_TASK_ID/16"
