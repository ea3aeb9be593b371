#!/usr/bin/env bash
# usage: demo_test.sh CLMUXCTL DEMO CASE
set -euo pipefail
clmuxctl=$1 program=$2

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cd -- "$scratch"

# demo STATUS [ARGUMENT...]
demo() {
  local status=0
  "$clmuxctl" run -- "$program" --seconds 0.1 --output results "${@:2}" > output 2> errors || status=$?
  cat output errors
  expect "$status" -eq "$1"
}

expect() {
  test "$@" || {
    echo "line ${BASH_LINENO[0]}: expected $*" >&2
    exit 1
  }
}

expect_eight_busy_processes() {
  expect "$(awk 'NF == 5 && $2 ~ /^[0-9]+$/ && $3 ~ /^[1-9][0-9]*$/ { print $2 }' output | sort -u | wc -l)" -eq 8
  expect "$(grep -c "^Every result matched the host's" output)" -eq 1
}

eight_processes_agree_with_the_host() {
  demo 0
  expect_eight_busy_processes
  expect "$(md5sum results/sample-*-edges.png | cut -d ' ' -f 1 | sort -u | wc -l)" -eq 8

  # Two inputs with one name, and a third that lies where the first one's result would go.
  mkdir one two
  cp results/sample-1-edges.png one/same.png
  cp results/sample-2-edges.png two/same.png
  cp results/sample-3-edges.png results/same-edges.png
  demo 0 one/same.png two/same.png results/same-edges.png
  expect_eight_busy_processes
  cmp results/sample-3-edges.png results/same-edges.png
  expect "$(md5sum results/same-*.png | cut -d ' ' -f 1 | sort -u | wc -l)" -eq 4
}

bad_pictures_get_one_line_each_and_spare_the_rest() {
  # png SIDE: the start of a square grey picture.
  png() { printf '\x89PNG\r\n\x1a\n\0\0\0\rIHDR%b%b\x08\0\0\0\0' "$1" "$1"; }
  {
    png '\0\0\0\x01'
    printf '\x3a\x7e\x9b\x55\0\0\0\x0aIDAT\x78\x9c\x63\x60\0\0\0\x02\0\x01\x48\xaf\xa4\x71\0\0\0\0IEND\xae\x42\x60\x82'
  } > 'one pixel.png'
  head -c 45 'one pixel.png' > cut.png
  { png '\0\0\x4e\x20' && tail -c +30 'one pixel.png'; } > large.png
  { png '\0\x01\x86\xa0' && tail -c +30 'one pixel.png'; } > vast.png
  echo 'not a picture' > $'two\nlines.jpg'

  demo 1 missing.png cut.png 'one pixel.png' large.png vast.png $'two\nlines.jpg' .
  expect "$(grep -c '^clmux-demo: ' errors)" -eq 6
  local line
  for line in 'missing.png": No such file' 'cut.png": it is damaged' 'large.png": it is 20000 x 20000 pixels; scale' \
    'vast.png": it is too large' 'two\nlines.jpg": it is neither PNG nor JPEG' '".": it is not an ordinary file'; do
    expect "$(grep -cF -- "$line" errors)" -eq 1
  done
  expect_eight_busy_processes
  expect "$(ls results)" = 'one pixel-edges.png'
}

"$3"
