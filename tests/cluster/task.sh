#!/bin/sh
# Runs the example, after noting the GPUs that Slurm granted. The prolog reads other variables, and with no device
# cgroups this one has the node's own numbers.
echo "granted $SLURM_JOB_ID $SLURMD_NODENAME ${CUDA_VISIBLE_DEVICES:-none}"
exec clmux-heat "$@"
