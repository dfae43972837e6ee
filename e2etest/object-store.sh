# shellcheck shell=bash
# A real S3 server on the lab's network, for the verifiers that take backups.

readonly STORE_URL=http://$LAB_ADDRESS:8333/backups STORE_PASSWORD=st0re-pa55word
# The same files through SeaweedFS's own interface, which asks for no login.
readonly STORE_FILES=http://127.0.0.1:8888/buckets/backups

# It ends with the verifier, and leaves a key in $SCRATCH/age-key.
start_store() {
  mkdir "$SCRATCH/store"
  jq -n --arg password $STORE_PASSWORD \
    '{identities: [{name: "lab", credentials: [{accessKey: "lab", secretKey: $password}], actions: ["Admin", "Read", "Write", "List"]}]}' \
    >"$SCRATCH/logins.json"
  # It keeps a third of a core busy even when idle.
  nice -n 15 env --chdir="$SCRATCH/store" weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.volumeSizeLimitMB=256 -volume.max=16 \
    -volume.port=8334 -volume.minFreeSpace=0 -volume.preStopSeconds=0 -s3 -s3.ip.bind="$LAB_ADDRESS" -s3.config=../logins.json &>"$SCRATCH/store.log" &
  await 120 "the store" curl -fsS -X PUT --aws-sigv4 aws:amz:us-east-1:s3 --user "lab:$STORE_PASSWORD" "$STORE_URL"
  age-keygen -o "$SCRATCH/age-key" 2>/dev/null
}

# store_secret KEY_FILE [PASSWORD]
store_secret() {
  kubectl create secret generic backup-store --from-file="age-key=$1" --from-literal="url=$STORE_URL" --from-literal=access-key-id=lab \
    --from-literal="secret-access-key=${2:-$STORE_PASSWORD}" --dry-run=client -o json | quietly kubectl apply -f -
}

stored_files() { curl -fsS -H 'Accept: application/json' "$STORE_FILES/$NAME/" | jq -r '.Entries[]?.FullPath | sub(".*/"; "")'; }

backup_field() { kubectl get clusterbackup "$1" -o "jsonpath=$2"; }
