#!/bin/bash
# Runs a study of a built-in agent on a Ray cluster that lasts as long as this allocation.
# With hpo and ray on PATH, and after `ray get-auth-token --generate` in a shared home:
#   sbatch ray.sbatch ../cartpole.yaml
# For GPUs, add --gpus-per-node=N. Submit it again to go on where it stopped.
#SBATCH --job-name=hpo-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=08:00:00
#SBATCH --output=ray-%j.log
set -euo pipefail
trap 'kill $(jobs -p); wait' EXIT

export RAY_USAGE_STATS_ENABLED=0
head=$(hostname) port=$((20000 + SLURM_JOB_ID % 10000))
node=(--block --num-cpus "$SLURM_CPUS_PER_TASK")

ray start --head --port "$port" --include-dashboard=false "${node[@]}" &
until ray health-check --address "$head:$port" 2>/dev/null; do
    kill -0 $!  # Gives up if the head has died.
    sleep 2
done
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes "$others" --ntasks "$others" --cpus-per-task "$SLURM_CPUS_PER_TASK" \
        --exclude "$SLURMD_NODENAME" ray start --address "$head:$port" "${node[@]}" &
fi

export HPO_CONFIG=ray-$SLURM_JOB_ID.yaml
echo "backend: {kind: ray, address: '$head:$port'}" >"$HPO_CONFIG"
hpo run "$1"
