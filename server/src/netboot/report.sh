#!/bin/sh
# Tells the server that the install has succeeded. Until it knows, the next boot would install again.
until status=$(curl --disable --config /etc/machine-config-server-install/curlrc --silent --show-error --noproxy '*' \
    --max-time 30 --request POST --output /dev/null --write-out '%{http_code}') && [ "$status" -lt 500 ]; do
    echo "the server answers ${status:-nothing}; trying again"
    sleep 3
done
