# shellcheck shell=bash
# Completion for clmuxd.

_clmuxd() {
  local program=${1/#\~/$HOME} current=$2 previous=$3 choices=''
  case $previous in
    --config) compopt -o default ;;
    --dir | --state-dir) compopt -o dirnames ;;
    --log-level) choices='debug info warn error off' ;;
    *) choices=$("$program" --help 2> /dev/null | grep -oE -- '--[a-z][a-z-]*') ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -F _clmuxd clmuxd
