#!/usr/bin/env bash
# usage: cases.sh SCRATCH, by run.sh alone.
set -euo pipefail
# shellcheck source=tests/cluster/cluster.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/cluster.sh"

steps=100
endless=1000000000

# expect WHAT FOUND WANTED
expect() {
  [[ $2 == "$3" ]] || fail "line ${BASH_LINENO[0]}: $1:"$'\n'"found:  $2"$'\n'"wanted: $3"
}

# submit USER SCRIPT [SBATCH OPTION...]: prints the job's id. Its output goes to job-ID.out.
submit() { as "$1" sbatch --parsable --output 'job-%j.out' "${@:3}" --wrap "$2"; }
submit_to_both_nodes() { submit alice "srun --mpi=pmix task $1" --nodes 2 --ntasks-per-node "$2" --gres shard:1; }

# A job stays in the queue until its epilogs have run.
has_left_the_queue() {
  local listed
  listed=$(squeue --noheader --jobs "$1") && [[ -z $listed ]]
}

# finish JOB STATE
finish() {
  await "job $1 to end" has_left_the_queue "$1"
  expect "the state of job $1" "$(squeue --noheader --states all --jobs "$1" --format %T | sort -u)" "$2"
}

# expect_output JOB PATTERN
expect_output() { grep -qE -- "$2" "job-$1.out" || fail "job $1 did not print '$2', but:"$'\n'"$(cat "job-$1.out")"; }
expect_right_result() { expect_output "$1" "^ranks: $2, steps: $3, result: matches the host's$"; }

# These two print lines of "NODE FILE TASKS": where Slurm put a job, and where the daemons saw it.
granted() { awk '$1 == "granted" { n[$3 " /dev/nvidia" $4]++ } END { for (k in n) print k, n[k] }' "job-$1.out" | sort; }
used() { accounts "$1" | cut -d ' ' -f 1-3; }

# accounts JOB: lines of "NODE FILE SESSIONS UID LAUNCHES", for the label that is the job's id.
accounts() {
  local node
  for node in "${nodes[@]}"; do
    ctl "$node" accounts --json | jq -r --arg node "$node" --arg job "$1" --argjson all "$(ctl "$node" devices --json)" '
      .accounts[] | select(.["label"] == $job and .device_time_ns > 0)
      | "\($node) \($all.devices[.device].node) \(.sessions) \(.uid) \(.launches)"'
  done | sort
}

# listed KIND JOB FIELD: that field of the job's sessions or workers, on both nodes.
listed() {
  local node
  for node in "${nodes[@]}"; do
    ctl "$node" status --json | jq --arg job "$2" ".$1[] | select(.[\"label\"] == \$job).$3" || return
  done | sort -n
}

# is_past JOB SESSIONS LAUNCHES: whether that many of its sessions have each made more launches than that.
is_past() { (($(listed sessions "$1" launches | awk -v least="$3" '$1 > least' | wc -l) == $2)); }

# Idle workers stay for longer than the test waits, so it takes the epilog to make this true.
has_left_the_daemons() {
  local left
  left=$(listed sessions "$1" id && listed workers "$1" pid) && [[ -z $left ]]
}

ranks_on_two_nodes_each_use_their_nodes_grant() {
  local job
  # What the user's shell had set must not reach the job.
  job=$(CLMUX_DIR=/nowhere CLMUX_DOMAIN=mine CLMUX_DEVICE=1 submit_to_both_nodes "$steps" 2)
  finish "$job" COMPLETED
  expect_right_result "$job" 4 "$steps"
  expect "Slurm's grant" "$(granted "$job")" $'n1 /dev/nvidia0 2\nn2 /dev/nvidia1 2'
  expect "the accounts" "$(accounts "$job")" \
    "n1 /dev/nvidia0 2 1001 $((2 * steps))"$'\n'"n2 /dev/nvidia1 2 1001 $((2 * steps))"
  await "job $job's workers to end" has_left_the_daemons "$job"
}

each_job_of_an_array_has_its_own_grant_and_domain() {
  local array job jobs
  array=$(submit bob "task \$(($steps + SLURM_ARRAY_TASK_ID))" --array 1-8 --gres shard:2)
  finish "$array" COMPLETED
  mapfile -t jobs < <(squeue --noheader --states all --array --jobs "$array" --format '%A %K')
  expect "the jobs in the array" "${#jobs[@]}" 8
  for job in "${jobs[@]}"; do
    local id=${job% *} launches=$((steps + ${job#* }))
    expect_right_result "$id" 1 "$launches"
    expect "job $id's accounts" "$(accounts "$id")" "$(granted "$id") 1002 $launches"
    await "job $id's worker to end" has_left_the_daemons "$id"
  done
}

a_cancelled_job_leaves_nothing_and_its_neighbour_carries_on() {
  local victim survivor doomed kept launches pid
  victim=$(submit_to_both_nodes "$endless" 1)
  survivor=$(submit_to_both_nodes "$endless" 1)
  await "job $victim to launch kernels" is_past "$victim" 2 0
  await "job $survivor to launch kernels" is_past "$survivor" 2 0
  expect "the devices that the two share" "$(listed sessions "$victim" device)" "$(listed sessions "$survivor" device)"
  doomed=$(listed sessions "$victim" worker_pid)
  kept=$(listed sessions "$survivor" worker_pid)
  expect "the number of workers" "$(sort -u <<< "$doomed"$'\n'"$kept" | wc -l)" 4

  scancel "$victim"
  finish "$victim" CANCELLED
  await "job $victim's sessions and workers to end" has_left_the_daemons "$victim"
  for pid in $doomed; do await "worker $pid to exit" test ! -e "/proc/$pid"; done

  launches=$(listed sessions "$survivor" launches | tail -n 1)
  await "job $survivor to carry on" is_past "$survivor" 2 $((launches + steps))
  expect "job $survivor's workers" "$(listed sessions "$survivor" worker_pid)" "$kept"
  scancel --signal USR1 "$survivor"
  finish "$survivor" COMPLETED
  expect_right_result "$survivor" 2 '[0-9]+'
  expect "job $victim's devices" "$(used "$victim")" "$(granted "$victim")"
  expect "job $survivor's devices" "$(used "$survivor")" "$(granted "$survivor")"
}

ranks_are_dealt_round_whole_gpus() {
  local job
  job=$(submit alice "srun --mpi=pmix task $steps" --nodelist n1 --ntasks 3 --gres gpu:2)
  finish "$job" COMPLETED
  expect_right_result "$job" 3 "$steps"
  expect "the devices" "$(used "$job")" $'n1 /dev/nvidia0 2\nn1 /dev/nvidia1 1'
}

a_job_submitted_from_another_does_not_take_that_ones_gpu() {
  local job
  # The inherited step's id is for the prolog. Open MPI would take it to mean that srun had started the program.
  job=$(SLURM_STEP_ID=0 SLURM_STEP_GPUS=0 SLURM_JOB_GPUS=0 \
    submit alice "env -u SLURM_STEP_ID task $steps" --nodelist n2 --gres shard:1)
  finish "$job" COMPLETED
  expect "the devices" "$(used "$job")" 'n2 /dev/nvidia1 1'
}

a_job_or_step_that_was_granted_no_device_finds_none() {
  local job
  for job in "$(submit alice task)" "$(submit alice 'srun --mpi=pmix --gres none task' --gres shard:1)"; do
    finish "$job" FAILED
    expect_output "$job" 'no device matches CLMUX_DEVICE=none \(ask Slurm for one'
    expect "job $job's accounts" "$(accounts "$job")" ''
  done
}

# This cluster has no device cgroups, so the prolog is given by hand what Slurm sets under ConstrainDevices.
the_prolog_ignores_numbers_that_are_relative_to_a_cgroup() {
  start_on n1 env SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_GPUS=1 CUDA_VISIBLE_DEVICES=0 GPU_DEVICE_ORDINAL=0 \
    /etc/slurm/clmux-task-prolog.sh > prolog.out
  wait $!
  expect "the device" "$(grep CLMUX_DEVICE prolog.out)" 'export CLMUX_DEVICE=1'
}

a_node_with_no_daemon_runs_jobs_and_is_not_drained() {
  local job
  stop_clmuxd n1
  job=$(submit alice 'printenv CLMUX_DEVICE' --nodelist n1 --gres shard:1)
  finish "$job" COMPLETED
  expect_output "$job" '^none \(no clmuxd offered /dev/nvidia0'
  expect "n1's state" "$(sinfo --noheader --nodes n1 --format %t)" idle
}

start_cluster "$1"
{ cmake -S /tmp/heat -B /tmp/heat/build -DCMAKE_BUILD_TYPE=Release -DCMAKE_RUNTIME_OUTPUT_DIRECTORY=/usr/local/bin &&
  cmake --build /tmp/heat/build; } > heat.log 2>&1 || fail "the example did not build:"$'\n'"$(cat heat.log)"

# There are more ranks than cores, and no fast network to look for.
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp

# With all of n2's first GPU taken, a job on both nodes is granted a different GPU on each.
as bob timeout "$patience" salloc --quiet --no-shell --nodelist n2 --gres shard:4

for case in \
  ranks_on_two_nodes_each_use_their_nodes_grant \
  each_job_of_an_array_has_its_own_grant_and_domain \
  a_cancelled_job_leaves_nothing_and_its_neighbour_carries_on \
  ranks_are_dealt_round_whole_gpus \
  a_job_submitted_from_another_does_not_take_that_ones_gpu \
  a_job_or_step_that_was_granted_no_device_finds_none \
  the_prolog_ignores_numbers_that_are_relative_to_a_cgroup \
  a_node_with_no_daemon_runs_jobs_and_is_not_drained; do
  started=$SECONDS
  "$case"
  echo "ok: ${case//_/ } ($((SECONDS - started)) s)"
done
echo "cluster-test passed"
