#!/bin/sh
# Compares both modes across the nodes of a Slurm job. For your own script, in the Python
# environment that has gradsync's wheel:
#
#   sbatch --gpus-per-node=4 --ntasks-per-node=4 deploy/compare.sbatch -- python train.py
#
# For a built-in model, from the checkout, after ./dev build:
#
#   sbatch deploy/compare.sbatch
#   sbatch --nodes=8 --cpus-per-task=16 deploy/compare.sbatch --model vgg16 --workers 2,4,8
#
# The same with GPUs, after ./dev --cuda build. Ask for them by node, with a task for each:
#
#   sbatch --gpus-per-node=4 --ntasks-per-node=4 deploy/compare.sbatch
#
# Options before the script's name override those below; those after it go to gradsync compare.
# Each task is a worker. It has --cpus-per-task threads, or else one for each core of its share of
# the node. GRADSYNC may name the program to use. A job that is requeued goes on from the launches
# that it has finished.
#
#SBATCH --job-name=gradsync
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --hint=nomultithread
#SBATCH --exclusive
#SBATCH --time=1:00:00
#SBATCH --requeue
#SBATCH --output=gradsync-%j.log
#SBATCH --open-mode=append

# An exclusive job gets its nodes' GPUs whether it asks or not, so go by the request.
built=build/gradsync device=auto
if [ -n "${SLURM_GPUS_PER_NODE:-}" ]; then
  built=build/cuda/gradsync device=cuda
fi

# Prints the counts of a list such as 72(x2),36 from the least to the most.
counts() {
  echo "$1" | tr , '\n' | sed 's/(.*//' | sort -n
}

# All workers have as many threads, so the smallest share counts. Slurm's CPUs may be hyperthreads.
threads=${SLURM_CPUS_PER_TASK:-}
if [ -z "$threads" ]; then
  cores=$(sinfo --noheader --Node --nodes="$SLURM_JOB_NODELIST" --format='%X %Y' |
    awk '{ printf ",%d", $1 * $2 }')
  cores=$(counts "$SLURM_JOB_CPUS_PER_NODE$cores" | head -n 1)
  tasks=$(counts "$SLURM_TASKS_PER_NODE" | tail -n 1)
  threads=$((cores > tasks ? cores / tasks : 1))
fi

# Job ids are used again, so a new job must not resume what it finds.
if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ]; then
  set -- --resume "$@"
fi

set -- --out "results-$SLURM_JOB_ID" "$@"

# A user's program chooses its own device, and brings its own PyTorch, so any build will do. The
# gradsync on PATH is the one of its environment. A replay computes nothing.
case " $* " in
  *" -- "*)
    candidates="gradsync $built build/gradsync"
    set -- --threads "$threads" "$@"
    ;;
  *" --profile "* | *" --profile="*) candidates="$built build/gradsync gradsync" ;;
  *)
    candidates="$built gradsync"
    set -- --device "$device" --threads "$threads" "$@"
    ;;
esac

for candidate in $candidates; do
  [ -n "${GRADSYNC:-}" ] || GRADSYNC=$(command -v "$candidate")
done
if [ -z "$GRADSYNC" ]; then
  echo "compare.sbatch: there is no $built here, and no gradsync on PATH. Submit the job from" \
    "a built checkout or from the environment that has the wheel, or set GRADSYNC" >&2
  exit 2
fi

# No srun: gradsync starts its own steps, for each configuration in turn.
exec "$GRADSYNC" compare --hostfile slurm "$@"
