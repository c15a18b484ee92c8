#!/bin/sh
# Stands before python, pytest and node in the check's sandbox. It keeps their reporters in place
# when the check sets a PYTHONPATH, or picks a reporter, of its own.
here=${0%/bin/*}
name=${0##*/}
case "$PYTHONPATH" in
    "$here" | "$here":*) ;;
    *) export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
case "$name $*" in
    node*--test-reporter-destination*) ;;
    node*--test-reporter*) set -- --test-reporter-destination=stdout "$@" ;;
esac
IFS=:
for folder in $PATH; do
    if [ "$folder" != "$here/bin" ] && [ -x "$folder/$name" ]; then
        exec "$folder/$name" "$@"
    fi
done
echo "$name: command not found" >&2
exit 127
