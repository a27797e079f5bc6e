#!/bin/sh
# remote.sh ADDRESS SCRIPT: runs the script in a guest and exits as it does. This process's output
# goes to files in the folder that guests share, so the script can write straight to them.
out=$(readlink /proc/$$/fd/1) err=$(readlink /proc/$$/fd/2)
status=$(printf '%s\n' "($2" ") </dev/null >>'$out' 2>>'$err'; echo \$?; exit" | busybox nc "$1" 7000)
exit "${status:-255}"
