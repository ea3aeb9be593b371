#!/usr/bin/env bash
# Runs the tests and benchmarks that use the node's NVIDIA GPU, once on each back end. It stops for no failure.
#   run.sh BUILD_FOLDER [PART...]
set -euo pipefail
tests=$1/tests
parts=("${@:2}")
((${#parts[@]} > 0)) || parts=(library opencl builds stress neighbours bench loops)

# The tests take the first device, so they must see no other driver.
export OCL_ICD_VENDORS
OCL_ICD_VENDORS=$(mktemp -d)
trap 'rm -rf -- "$OCL_ICD_VENDORS"' EXIT
echo libnvidia-opencl.so.1 > "$OCL_ICD_VENDORS/nvidia.icd"

run_part() {
  case $1 in
    library) "$tests/library_test" --gtest_brief=1 ;;
    opencl)
      # A process that has used images has left the CUDA back end, and can have no SVM.
      local pointers='opencl_offer.*:opencl_pointers.*' status=0
      "$tests/opencl_test" --gtest_brief=1 --gtest_filter="-$pointers" || status=$?
      "$tests/opencl_test" --gtest_brief=1 --gtest_filter="$pointers" && return "$status"
      ;;
    builds) "$tests/build_test" --gtest_brief=1 --gtest_filter='*/own' ;;
    stress) "$tests/clmux-stress" --minutes 1 ;;
    neighbours)
      "$tests/clmux-stress" crashes && "$tests/clmux-stress" recovery && "$tests/clmux-stress" latency &&
        "$tests/clmux-stress" shares && { [[ $CLMUX_TEST_BACKEND != cuda ]] || "$tests/clmux-stress" idle; }
      ;;
    bench | loops) "$tests/clmux-$1" --seconds 0.2 ;;
    *) echo "run.sh: there is no part '$1': choose from library, opencl, builds, stress, neighbours, bench and loops" >&2 && false ;;
  esac
}

failed=()
for backend in cuda opencl; do
  for part in "${parts[@]}"; do
    echo "== $part, on the $backend back end"
    CLMUX_TEST_BACKEND=$backend run_part "$part" || failed+=("$part ($backend)")
  done
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}" && exit 1; }
echo "all passed"
