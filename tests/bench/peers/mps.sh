#!/usr/bin/env bash
# Measures CUDA processes under a private MPS daemon beside clmux. It needs nvcc.
#   mps.sh PATH/TO/clmux-bench [ARGUMENT...]
set -euo pipefail
root=$(realpath -- "$(dirname -- "${BASH_SOURCE[0]}")/../../..")
scratch=$(mktemp -d)
# Only the CUDA processes may find MPS: an OpenCL program that does cannot start.
under_mps=(env "CUDA_MPS_PIPE_DIRECTORY=$scratch" "CUDA_MPS_LOG_DIRECTORY=$scratch")
trap 'echo quit | "${under_mps[@]}" nvidia-cuda-mps-control || true; rm -rf -- "$scratch"' EXIT

nvcc -O2 -std=c++20 -arch=native -I "$root" -o "$scratch/cuda-tenant" "$root/tests/bench/peers/cuda_tenant.cu" \
  "$root/tests/bench/tenant.cpp" "$root/client/examples/edges/reference.cpp"
printf '#!/usr/bin/env bash\nexec %s\n' "$(printf '%q ' "${under_mps[@]}" "$scratch/cuda-tenant")" > "$scratch/tenant"
chmod +x "$scratch/tenant"

"${under_mps[@]}" nvidia-cuda-mps-control -d
"$1" --rows abcf --baseline "$scratch/tenant" "${@:2}"
grep -q 'NEW CLIENT' "$scratch/control.log" || { echo "mps.sh: the CUDA processes did not use MPS" >&2 && exit 1; }
