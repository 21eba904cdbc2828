#!/usr/bin/env bash
# Embed a site's scans as an array of jobs, each of which fills the cache for its share of the participants:
#   sbatch --array=1-8 sites/embed.sbatch kki/site.toml
# To repeat some of its tasks, add how many there were:
#   sbatch --array=3,7 sites/embed.sbatch kki/site.toml 8
# Then `fedaudit embed kki/site.toml` writes the tables, and computes whatever a failed job left undone.
# Run `fedaudit fetch` first: the jobs need no network. Add --gres=gpu:1 and your partition to the sbatch line.
# FEDAUDIT names another program than ~/fedaudit-env/bin/fedaudit, such as an image built from fedaudit.def.
#SBATCH --job-name=fedaudit-embed
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --output=fedaudit-embed-%A_%a.log
set -euo pipefail
umask 077

refuse() {
    echo "$1" >&2
    exit 2
}

site=${1:?Give the site file.}
shards=${2:-}
task=${SLURM_ARRAY_TASK_ID:?Submit this with sbatch, as an array.}

if [[ -z $shards ]]; then
    shards=$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
    if ((SLURM_ARRAY_TASK_MIN > 1 || ${SLURM_ARRAY_TASK_COUNT:-$shards} != shards)); then
        refuse "This array skips some tasks, so it does not tell how many shards there are. Give that number after the site file."
    fi
fi
if [[ ! $shards =~ ^[1-9][0-9]*$ ]] || ((task > shards)); then
    refuse "Task $task is none of $shards shards. After the site file, give the number of tasks of the whole array."
fi
# Task 0 takes the last shard, so that a task has the same shard whichever others are submitted with it.
shard=$((task == 0 ? shards : task))

options=(--shard "$shard/$shards")
if [[ -n ${SLURM_JOB_GPUS:-} || ${SLURM_GPUS_ON_NODE:-0} != 0 ]]; then
    # These stand for --nv. With the device named, a job that cannot reach its GPU stops, and does not use the CPU.
    export APPTAINER_NV=1 SINGULARITY_NV=1
    options+=(--device cuda)
fi

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
exec "${FEDAUDIT:-$HOME/fedaudit-env/bin/fedaudit}" embed "${options[@]}" -- "$site"
