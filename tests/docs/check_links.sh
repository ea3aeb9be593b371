#!/usr/bin/env bash
# The manual is installed without the source, so each link must lead to a file of its own. Runs in the manual's folder.
set -euo pipefail

links=$(grep -oHE '\]\([^)#: ]+[)#]' -- *.md)
status=0
while IFS=: read -r page link; do
  file=${link:2:-1}
  if [[ $file == ../* || ! -e $file ]]; then
    echo "$page links to $file, which the installed manual lacks: name it without a link" >&2
    status=1
  fi
done <<< "$links"
exit "$status"
