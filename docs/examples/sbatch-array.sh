#!/bin/bash
#SBATCH --job-name=sweep
#SBATCH --partition=gpu             # named in a notice, and ignored
#SBATCH --gres=gpu:1
#SBATCH --time=0-2
#SBATCH --array=0-3%2               # four jobs, two at a time
#SBATCH --output=logs/%x-%A_%a.out

rates=(1e-2 1e-3 3e-4 1e-4)
srun echo "training at ${rates[SLURM_ARRAY_TASK_ID]} on GPU $CUDA_VISIBLE_DEVICES"
