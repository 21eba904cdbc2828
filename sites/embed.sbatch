#!/usr/bin/env bash
# Embed a site's scans as an array of jobs, each of which fills the cache for its share of the participants:
#   sbatch --array=1-8 sites/embed.sbatch kki/site.toml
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

site=${1:?Give the site file.}
# Counting from the first and the last task lets the array start at 0 or at 1.
first=${SLURM_ARRAY_TASK_MIN:?Submit this with sbatch, as an array.}
shard=$((SLURM_ARRAY_TASK_ID - first + 1))
shards=$((SLURM_ARRAY_TASK_MAX - first + 1))

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
exec "${FEDAUDIT:-$HOME/fedaudit-env/bin/fedaudit}" embed --shard "$shard/$shards" -- "$site"
