#!/bin/bash -l
#SBATCH -J ddp -N 1
#SBATCH --ntasks-per-node 2
#SBATCH --gpus-per-node 2
#SBATCH -t 30:00
#SBATCH -o %x.out -e %x.err

export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun sh -c 'echo "rank $SLURM_PROCID of $SLURM_NTASKS meets at $MASTER_ADDR:$MASTER_PORT"'
