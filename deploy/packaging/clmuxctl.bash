# shellcheck shell=bash
# Completion for clmuxctl. Commands, options and limits come from the program, so they cannot fall behind it.

# _clmuxctl_column PROGRAM LISTING HEADING: the values under a heading, in the first table that has it.
_clmuxctl_column() {
  timeout 1 "$1" "$2" 2> /dev/null | awk -v heading="$3" '
    column && NF == 0 { exit }
    column { print $column; next }
    { for (at = 1; at <= NF; ++at) if ($at == heading) column = at }'
}

_clmuxctl() {
  local program=${1/#\~/$HOME} current=$2 previous=$3 command=${COMP_WORDS[1]} choices='' at
  COMPREPLY=()
  for ((at = 2; at < COMP_CWORD; ++at)); do
    [[ ${COMP_WORDS[at]} == -- ]] || continue
    if declare -F _command_offset > /dev/null; then _command_offset $((at + 1)); else compopt -o default; fi
    return
  done

  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$program" --help 2> /dev/null | sed -n '/^Subcommands:/,$ s/^  \([a-z]\+\) .*/\1/p')"
  elif [[ $current == -* ]]; then
    choices=$("$program" "$command" --help 2> /dev/null | grep -oE -- '--[a-z][a-z-]*')
  else
    case $command:$previous in
      *:--config | *:--output | *:-o | *:--dot | check:*) compopt -o default ;;
      *:-n | *:--copies) ;;
      *:--user) choices=$(compgen -u) ;;
      *:--session) choices=$(_clmuxctl_column "$program" status SESSION) ;;
      *:--pid | why:*) choices=$(_clmuxctl_column "$program" status PID) ;;
      drain:* | resume:*) choices="cpu gpu accelerator $(_clmuxctl_column "$program" devices DEVICE)" ;;
      limit:=) ;;
      limit:*)
        choices=$(_clmuxctl_column "$program" limit LIMIT | sed 's/$/=/')
        compopt -o nospace
        ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -F _clmuxctl clmuxctl
