#!/bin/bash
# Slurm's Epilog: ends the job's sessions and workers on this node, so that the next job finds the device's memory free.
#
# It always succeeds, since Slurm drains a node whose epilog fails. With no daemon there is nothing to end, and a daemon
# that cannot end them now does so later: a session ends with its process, and an idle worker after `idle_timeout`.
export PATH=/usr/local/bin:/usr/bin:/bin CLMUX_DIR=/run/clmux

for pause in 0 1 4; do
  # The daemon refuses while one of the job's workers is being replaced.
  sleep "$pause"
  complaint=$(timeout 10 clmuxctl end --label "$SLURM_JOB_ID" --user "$SLURM_JOB_UID" 2>&1) && exit 0
  timeout 5 clmuxctl devices --json > /dev/null 2>&1 || break
done
logger --tag clmux-epilog "job $SLURM_JOB_ID: ${complaint:-the daemon did not answer}"
exit 0
