# shellcheck shell=sh
# Runs its arguments as a process group, and kills that group when they exit or its own input ends.
# Outlast holds the other end of that input, so however Outlast lets go, nothing is left running.

exec 3<&0 </dev/null
# On Linux a new session also takes away the terminal. Elsewhere, job control makes the group.
if [ -d /proc/self ]; then set -- setsid "$@"; else set -m; fi
# A shell makes its background jobs deaf to SIGINT.
if env --default-signal true 2>/dev/null; then set -- env --default-signal "$@"; fi
"$@" 3<&- &
job=$!

exec >/dev/null 2>&1
# A descendant may have a group of its own, as Hermes's commands do. Only Linux lists them.
end() {
  kill -s STOP "$1"
  for list in "/proc/$1/task/"*/children; do
    children=
    read -r children <"$list"
    for child in $children; do end "$child"; done
  done
  # The process is named first, in case it has yet to make its group.
  kill -s KILL -- "$1" "-$1"
}
{ read -r _ <&3; end "$job"; } &
watcher=$!

wait "$job"
status=$?
kill -s KILL -- "$watcher" "-$job"
wait "$watcher"
exit "$status"
