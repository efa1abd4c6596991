#!/usr/bin/env bash
# Sourced by check-package and check-install. It makes the folder $work, and removes it at the end.
# The caller starts a broker in the background, with its log in ./log, and sets $server to its id.

work=$(mktemp -d "${TMPDIR:-/var/tmp}/corelog-${0##*/}.XXXXXX")
server=''

clean_up() {
    if [[ -n $server ]]; then
        kill -KILL "$server" 2>/dev/null || true
        wait "$server" || true
    fi
    rm -rf "$work"
}
trap clean_up EXIT

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

await_broker() {
    local deadline=$((SECONDS + 60))
    until grep -qw ready log; do
        kill -0 "$server" 2>/dev/null || fail "the broker ended: $(<log)"
        ((SECONDS < deadline)) || fail "the broker did not become ready: $(<log)"
        sleep 0.1
    done
}

broker_address() {
    grep -oP -m1 'listening on \K[0-9.:]+[0-9]' log
}

stop_broker() {
    kill "$server"
    wait "$server" || fail "the broker did not stop cleanly: $(<log)"
    server=''
}
