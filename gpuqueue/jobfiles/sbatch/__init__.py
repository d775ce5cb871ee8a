"""Scripts with `#SBATCH` lines, run on this machine."""
