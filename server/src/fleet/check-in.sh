#!/bin/sh
# Tells the server how this machine's first boot ended. While units fail, it reports each change for a day.
dir=/etc/machine-config-server-check-in

failed_units() {
    systemctl list-units --state=failed --no-legend --plain --full | while read -r unit _; do
        echo "$unit"
    done | head -n 20
}

# Prints each service that has restarted or is about to, with its count of restarts and its state.
restarts() {
    systemctl show --property=Id,NRestarts,SubState '*.service' | {
        cat
        echo
    } | while IFS='=' read -r property value; do
        case $property in
        Id) unit=$value ;;
        NRestarts) count=$value ;;
        SubState) state=$value ;;
        '') case ${count:-0}:${state:-} in *:auto-restart* | [1-9]*) echo "$unit $count $state" ;; esac ;;
        esac
    done
}

# A service that has restarted and then stayed up is sound, so this looks twice.
restarting_units() {
    before=$(restarts)
    [ -n "$before" ] || return 0
    sleep 15
    restarts | while read -r unit count state; do
        case $state in
        failed | dead) ;;
        auto-restart*) echo "$unit" ;;
        *) echo "$before" | grep -qF "$unit $count " || echo "$unit" ;;
        esac
    done | head -n 20
}

last_lines() {
    for unit in "$@"; do
        journalctl --boot --no-pager --quiet --no-hostname --lines=$((36 / $# + 1)) --unit="$unit" | cut -c 1-2000
    done
}

# Tries until the server has answered for good, which it does with a 2xx or a 4xx.
report() {
    pause=2
    while :; do
        # shellcheck disable=SC2086 # The names of units hold no spaces.
        answer=$(last_lines $failed $restarting | curl --disable --config "$dir/curlrc" --silent --show-error --noproxy '*' \
            --max-time 30 --data-urlencode "os=${ID:-}" --data-urlencode "version=${OSTREE_VERSION:-${VERSION_ID:-}}" \
            --data-urlencode "failed=$failed" --data-urlencode "restarting=$restarting" --data-urlencode logs@- \
            --write-out ' %{http_code}')
        echo "the server answers ${answer##* }"
        case ${answer##* } in
        2?? | 4??) return ;;
        esac
        sleep "$pause"
        [ "$pause" -ge 30 ] || pause=$((pause + 2))
    done
}

set -f
umask 077
systemctl is-system-running --wait >/dev/null
# shellcheck source=/dev/null
. /etc/os-release
reported=nothing
while [ -z "$(find "$dir" -name failed-since -mmin +1440)" ]; do
    restarting=$(restarting_units)
    failed=$(failed_units)
    if [ "$failed/$restarting" != "$reported" ]; then
        report
        reported=$failed/$restarting
        # The server says "unsound" if it wants to hear of a repair, and then names a new token if this one has ended.
        # shellcheck disable=SC2086 # The answer is split into its words.
        set -- ${answer% *}
        [ "${1:-}" = unsound ] || break
        [ -z "${2:-}" ] || { sed -i "s/Bearer [^\"]*/Bearer $2/" "$dir/curlrc" && sync "$dir/curlrc"; }
        [ -e "$dir/failed-since" ] || touch "$dir/failed-since"
    fi
    sleep 5
done
rm -f "$dir/curlrc" "$dir/failed-since"
