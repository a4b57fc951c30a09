#!/bin/bash
# Labels this node through the API, as the kubelet. It fails until the node has joined, and systemd runs it again.
# It needs only curl and coreutils, as kubectl may be missing.
set -euo pipefail

# OpenShift's kubelet, then kubeadm's.
for kubeconfig in ${KUBECONFIG:-/var/lib/kubelet/kubeconfig /etc/kubernetes/kubelet.conf}; do
    [ -s "$kubeconfig" ] && break
done
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

value() {
    sed -n "s/^[ -]*$1: *//p" "$kubeconfig" | head -n 1 | tr -d "\"'"
}

# Prints the path of a file that the kubeconfig names or embeds.
file_of() {
    local data
    data=$(value "$1-data")
    if [ -n "$data" ]; then
        base64 -d <<<"$data" >"$scratch/$1"
        echo "$scratch/$1"
    else
        value "$1"
    fi
}

server=$(value server)
ca=$(file_of certificate-authority)
cert=$(file_of client-certificate)
key=$(file_of client-key)

api() {
    curl --silent --show-error --fail --max-time 30 --cacert "$ca" --cert "$cert" --key "$key" "${@:2}" "${server%/}$1"
}

# The node's name is the one in its credentials, which on many platforms is not the host's name.
node=$(api /apis/authentication.k8s.io/v1/selfsubjectreviews -H 'Content-Type: application/json' \
    --data '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}' |
    sed -n 's/.*"username": *"system:node:\([a-z0-9.-]*\)".*/\1/p')
if [ -z "$node" ]; then
    echo "$kubeconfig does not hold a node's credentials yet" >&2
    exit 1
fi
api "/api/v1/nodes/$node" -X PATCH -H 'Content-Type: application/merge-patch+json' --output /dev/null \
    --data '{"metadata":{"labels":{"machine-config-server/pki":"true"}}}'
echo "labelled node $node"
