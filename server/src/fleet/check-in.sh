#!/bin/sh
# Tells the server, once, how this machine's first boot ended.
dir=/etc/machine-config-server-check-in

systemctl is-system-running --wait >/dev/null
failed=$(systemctl list-units --state=failed --no-legend --plain --full | {
    count=0
    while read -r unit _ && [ $((count += 1)) -le 20 ]; do
        printf '%s ' "$unit"
    done
})
# shellcheck source=/dev/null
. /etc/os-release

pause=2
while :; do
    status=$(curl --disable --config "$dir/curlrc" --silent --show-error --noproxy '*' --max-time 30 --request POST --get \
        --data-urlencode "os=${ID:-}" --data-urlencode "version=${OSTREE_VERSION:-${VERSION_ID:-}}" \
        --data-urlencode "failed=$failed" --output /dev/null --write-out '%{http_code}')
    echo "the server answers ${status:-nothing}"
    # As for Ignition, a 4xx is final and anything else may pass.
    case $status in
    2?? | 4??) exec rm "$dir/curlrc" ;;
    esac
    sleep "$pause"
    [ "$pause" -ge 30 ] || pause=$((pause + 2))
done
