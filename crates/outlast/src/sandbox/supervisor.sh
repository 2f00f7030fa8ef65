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
# The job is named first, in case it has yet to make its group.
{ read -r _ <&3; kill -s KILL -- "$job" "-$job"; } &
watcher=$!

wait "$job"
status=$?
kill -s KILL -- "$watcher" "-$job"
wait "$watcher"
exit "$status"
