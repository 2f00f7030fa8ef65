# shellcheck shell=sh
# Runs in the container's workspace, as: ACTION PATH ARGUMENT...
# The exit codes below are read by mod.rs.

outside=71 missing=72 not_a_file=73 not_a_directory=74
action=$1
workspace=$(pwd -P)
# The dot keeps the shell from dropping newlines at the end of a name.
path=$(realpath -m -- "$2" && echo .) || exit
path=${path%??}
shift 2

case $path/ in "$workspace"/*) ;; *) exit $outside ;; esac
[ "$action" = write ] || [ -e "$path" ] || exit $missing
case $action in
  list | enter) [ -d "$path" ] || exit $not_a_directory ;;
  read | write) [ -f "$path" ] || [ ! -e "$path" ] || exit $not_a_file ;;
esac

case $action in
  list) find "$path" -mindepth 1 -maxdepth 1 \( -type d -printf '%f/\0' -o -printf '%f\0' \) ;;
  enter) cd "$path" && exec "$@" ;;
  read) head -c "$1" "$path" ;;
  write)
    mkdir -p "${path%/*}" || exit $not_a_directory
    draft=${path%/*}/.draft-$$
    trap 'rm -f "$draft"' EXIT
    # Input that was cut off must not replace the file.
    cat >"$draft" && [ "$(wc -c <"$draft")" -eq "$1" ] || exit
    [ ! -e "$path" ] || chmod --reference="$path" "$draft"
    mv -f "$draft" "$path"
    ;;
esac
