#!/usr/bin/env bash
# Counts the manual's examples in two ways of its own, so that none escapes the extraction in CMakeLists.txt.
# Runs in the repository's root. The arguments name a page once for each of its examples that has a test.
set -euo pipefail
shopt -s nullglob

if (($# == 0)); then
  echo "no example was extracted from any page" >&2
  exit 1
fi

status=0
for page in *.md docs/*.md; do
  tested=$(printf '%s\n' "$@" | grep -cxF -- "$page" || true)
  blocks=$(grep -ciE '(```|~~~) *(cpp|c\+\+|cxx)' -- "$page" || true)
  programs=$(grep -cE '^\s*int main\(' -- "$page" || true)
  if ((blocks != tested || programs != tested)); then
    echo "$page has $blocks C++ blocks and $programs programs, and $tested are tested:" \
      "put each program in a cpp block of its own, with no indent" >&2
    status=1
  fi
done
exit "$status"
