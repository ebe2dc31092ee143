#!/bin/bash
# From this folder, with hpo on PATH, and HPO_SERVER and HPO_TOKEN exported:
#   hpo submit study.yaml && sbatch workers.sbatch
# For a GPU each, add --gpus=1 to that.
#SBATCH --job-name=hpo-worker
#SBATCH --array=1-4
#SBATCH --cpus-per-task=1
#SBATCH --time=08:00:00
#SBATCH --output=worker-%A-%a.log

# With exec, the worker itself gets Slurm's SIGTERM, and hands its run back.
exec hpo worker lab -- python train.py --lr {lr} --seed {seed} --out {checkpoint_dir}
