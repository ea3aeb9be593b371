#!/bin/bash -p
# Slurm's TaskProlog: puts each task on this node's daemon, on the GPU that Slurm granted it, in its job's own domain.
#
# It runs as the job's user and in the job's environment, hence -p, and Slurm applies the lines that it prints. It
# always succeeds, so a job that does not use clmux runs whatever state the daemon is in.
unset LD_LIBRARY_PATH LD_PRELOAD
export PATH=/usr/local/bin:/usr/bin:/bin CLMUX_DIR=/run/clmux

# Slurm's numbers for the task's GPUs, with commas. CUDA_VISIBLE_DEVICES will not do: under ConstrainDevices it counts
# from 0 in every job, while the daemon sees all the node's GPUs.
granted_gpus() {
  # Slurm sets one variable for a batch script or an salloc shell, and the other for srun's tasks. Each may inherit the
  # wrong one, and even SLURM_STEP_ID, from where it was submitted. The title of its slurmstepd tells them apart.
  if [[ -z ${SLURM_STEP_ID:-} ]] || grep -qsE '^slurmstepd.*\.(batch|interactive)' "/proc/$PPID/cmdline"; then
    echo "${SLURM_JOB_GPUS:-}"
  else
    echo "${SLURM_STEP_GPUS:-}"
  fi
}

# The daemon's index for the task's GPU. Failing that, words that match no device, and that the library's error quotes.
device() {
  local gpus file index
  IFS=, read -ra gpus <<< "$(granted_gpus)"
  if ((${#gpus[@]} == 0)); then
    echo "none (ask Slurm for one, as with --gres=shard:1)"
    return
  fi
  # CLMUX_DEVICE names one device, so a node's tasks are dealt round its granted GPUs.
  file=/dev/nvidia${gpus[${SLURM_LOCALID:-0} % ${#gpus[@]}]}
  index=$(timeout 30 clmuxctl devices --json | jq --arg file "$file" 'first(.devices[] | select(.node == $file)).index')
  echo "${index:-none (no clmuxd offered $file as the task started)}"
}

echo "export CLMUX_DIR=$CLMUX_DIR"
echo "export CLMUX_DOMAIN=$SLURM_JOB_ID"
echo "export CLMUX_DEVICE=$(device 2> /dev/null)"
