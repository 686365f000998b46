#!/bin/bash
# One job on two hosts. jax.distributed reads the layout from SLURM, and gives each task one GPU.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --gpus-per-node=4
#SBATCH --time=04:00:00
#SBATCH --requeue

# In Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    mnljax run examples/radius.toml --out results --distributed
