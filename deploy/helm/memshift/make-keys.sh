#!/bin/sh
# Makes the secret of API keys, unless it is there already. It runs in the cluster, since keys that
# a template made would be new at each render.
set -eu
cd "$(mktemp -d)"
printf 'Authorization: Bearer %s\n' "$(cat "$ACCOUNT/token")" >header
secrets=$API/api/v1/namespaces/$(cat "$ACCOUNT/namespace")/secrets
call() {
  curl --silent --show-error --cacert "$ACCOUNT/ca.crt" --header @header --output reply \
    --write-out '%{http_code}' "$@"
}

service=$(memshift key add --keys keys.json --role service)
write=$(memshift key add --keys keys.json --role write --tenant default)
# A release that had the secret among its own objects must not delete it now.
keep='"annotations": {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false"}'
cat >secret <<END
{"metadata": {"name": "$SECRET", $keep}, "data": {"keys.json": "$(base64 -w0 keys.json)"},
 "stringData": {"service-key": "$service", "write-key": "$write"}}
END

status=$(call --header 'Content-Type: application/json' --data @secret "$secrets")
if [ "$status" = 409 ]; then
  status=$(call --request PATCH --header 'Content-Type: application/merge-patch+json' \
    --data "{\"metadata\": {$keep}}" "$secrets/$SECRET")
fi
case $status in
  200 | 201) ;;
  *)
    cat reply >&2
    exit 1
    ;;
esac
